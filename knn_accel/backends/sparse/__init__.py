"""Searching sparse rows with NumPy and SciPy, and what the numba backend shares with that.

Rows are cut into *blocks* (`blocks`). Each block has an *inverted index* of its own, which lists
the rows that have each column, so nothing is as long as the columns. A sum over the columns that a
query shares with a row bounds their rdist (`screen`). The rows that this does not rule out get the
contract's formula (`distance`), which zeros add nothing to.
"""
