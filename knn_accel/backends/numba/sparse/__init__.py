"""Searching sparse rows with compiled code. `backends.sparse` defines the terms.

Each block of rows has a rounded inverted index (`inverted_index`). A query adds up its shared
columns there in float32 (`sums`), which bounds each row's rdist (`score_bounds`), and only the rows
that survive get the exact formula (`inverted_search`, `points`). Queries that leave too many, as in
a mass of near-ties, get that formula on all the rows at once (`column_sweep`, `couples`).
`sparse_methods` chooses between the two, and `sparse_planner` which rows they search.
"""
