"""Searching sparse rows with compiled code. `backends.sparse` defines the terms.

Each block of rows has a rounded inverted index (`index`). A query adds up its shared columns there
in float32 (`sums`), which bounds each row's rank (`bounds`), and only the rows that survive get the
exact formula (`screened`, `points`). Queries that leave too many, as in a mass of near-ties, get
that formula on all the rows, eight at a time (`exhaustive`). `search` drives them by the executors
and sinks that dense rows use.
"""
