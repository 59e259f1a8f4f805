"""The queries of scikit-learn's and SciPy's trees, answered by an `Index`.

`choice` says whether that would be quicker than the tree, and holds the index. `sklearn_queries`
and `scipy_queries` turn a call into a request, and its lists into what the tree would return. If
they raise anything, the call goes to the original tree, so bad input meets the original's errors.
"""
