"""The `Index`, and the way from a request to its results.

`index` checks a request and has `placement` find each of its `segments` a backend. `merging` runs
their searchers and joins the lists, and `reducing` makes results of one batch after another.
"""
