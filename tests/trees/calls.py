"""Seeded random calls of each method of the trees, and the comparison of their results."""

import numpy as np
from scipy import sparse

from knn_accel.trees import choice, front


def take_every_call(monkeypatch):
    """No call is too small. The result grows with each that runs on our search."""
    for name in ("CALL", "LOADING", "VALUE", "TREE_ROW", "PAIR", "ENTRY", "COUNTED_ENTRY"):
        monkeypatch.setattr(choice, name, 0)
    monkeypatch.setattr(front, "SMALL_VALUES", 0)
    searches, search = [], choice.TreeRows.search
    monkeypatch.setattr(choice.TreeRows, "search", lambda *a: searches.append(1) or search(*a))
    return searches


def assert_alike(ours, theirs, ordered=True):
    """The same types, shapes and dtypes, and the same values but for rounding."""
    assert type(ours) is type(theirs)
    if sparse.issparse(theirs):
        assert_alike(*((each.shape, dict(each.todok().items())) for each in (ours, theirs)))
    elif isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        np.testing.assert_allclose([ours[key] for key in theirs], list(theirs.values()), 1e-12)
    elif isinstance(theirs, set | int | list):
        assert (ours if ordered else sorted(ours)) == (theirs if ordered else sorted(theirs))
    elif isinstance(theirs, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair, ordered)
    elif np.asarray(theirs).dtype == object:
        assert ours.shape == theirs.shape
        assert_alike(tuple(ours.ravel()), tuple(theirs.ravel()), ordered)
    elif np.asarray(theirs).dtype.names:
        assert ours.dtype == theirs.dtype
        assert_alike(*({(i, j): v for i, j, v in each.tolist()} for each in (ours, theirs)))
    elif ordered:
        np.testing.assert_allclose(ours, theirs, 1e-12, strict=True)
    else:
        np.testing.assert_allclose(
            np.sort(ours, axis=0), np.sort(theirs, axis=0), 1e-12, strict=True
        )


def table(rng, count, features, on_grid):
    """On a grid, many pairs are at the very edge of a whole radius."""
    rows = rng.random((count, features)) * 4
    return rows.round() if on_grid else rows


def pick(rng, *options):
    return options[rng.integers(len(options))]


def scipy_call(rng, method, features, on_grid):
    """A function of the tree and another, and whether the order of its result is promised."""
    x = table(rng, 12, features, on_grid).reshape(pick(rng, (12, -1), (3, 4, -1), (2, 1, 6, -1)))
    x = pick(rng, x, x.tolist(), x.reshape(12, -1)[0], x.astype("f4"))
    r, p = pick(rng, 0, 1, 2, 1.3, np.inf), pick(rng, 1, 2, 2, 3, np.inf)
    if method == "query":
        k, bound = pick(rng, 1, 3, [1], [4, 2], 70), pick(rng, np.inf, 1, 2)
        found = slice(1) if on_grid else slice(2)  # as ties may come in any order
        return lambda tree, _: tree.query(x, k, 0, p, bound, pick(rng, 1, -1))[found], True
    if method == "query_ball_point":
        r = pick(rng, r, rng.integers(3, size=np.shape(x)[:-1]))
        options = {"return_length": pick(rng, False, True), "return_sorted": True}
        return lambda tree, _: tree.query_ball_point(x, r, p, **options), True
    if method == "query_ball_tree":
        return lambda tree, other: tree.query_ball_tree(other, r, p), True
    if method == "query_pairs":
        output = pick(rng, "set", "ndarray")
        return lambda tree, _: tree.query_pairs(r, p, output_type=output), output == "set"
    if method == "count_neighbors":
        r, cumulative = pick(rng, (r, True), ([2, 0.5, 1], True), ([0, 1, 2.5], False), ([1], True))
        return lambda tree, other: tree.count_neighbors(other, r, p, cumulative=cumulative), True
    output = pick(rng, "dok_matrix", "coo_matrix", "dict", "ndarray")
    return lambda tree, other: tree.sparse_distance_matrix(other, r, p, output), True


def sklearn_call(rng, method, features, on_grid):
    X, r = table(rng, 12, features, on_grid) / 3, pick(rng, 0.2, 0.7, [0.5], rng.random(12))
    if method == "query":
        options = {"k": pick(rng, 1, 5), "return_distance": pick(rng, True, False)}
        return lambda tree: tree.query(X, **options), True
    if method == "two_point_correlation":
        return lambda tree: tree.two_point_correlation(X, r), True
    options = pick(
        rng,
        {},
        {"count_only": True},
        {"return_distance": True},
        {"return_distance": True, "sort_results": True},
    )
    return lambda tree: tree.query_radius(X, r, **options), bool(
        {"count_only", "sort_results"} & set(options)
    )


SCIPY_METHODS = [
    *("query", "query_ball_point", "query_ball_tree", "query_pairs"),
    *("count_neighbors", "sparse_distance_matrix"),
]
SKLEARN_METHODS = ["query", "query_radius", "two_point_correlation"]
