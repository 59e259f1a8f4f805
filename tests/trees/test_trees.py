"""Our trees beside the originals."""

import pickle

import numpy as np
import pytest
import scipy.spatial
import sklearn.neighbors

from knn_accel import neighbors, spatial
from knn_accel.index.dispatch import load_backend

from ..helpers import normal
from . import calls
from .calls import assert_alike, pick, table

ROWS = normal(5000, 2).astype(float)


@pytest.fixture
def taken(monkeypatch):
    return calls.take_every_call(monkeypatch)


def is_unbuilt(tree):
    return "_original" not in vars(tree)


@pytest.mark.parametrize("method", calls.SCIPY_METHODS)
@pytest.mark.parametrize("name", ["cKDTree", "KDTree"])
def test_scipy_s_queries(taken, name, method):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        features, on_grid = pick(rng, 1, 2, 9), pick(rng, False, True)
        tables = [table(rng, count, features, on_grid) for count in (60, 25)]
        call, ordered = calls.scipy_call(rng, method, features, on_grid)
        ours, theirs = ([*map(getattr(each, name), tables)] for each in (spatial, scipy.spatial))
        assert_alike(call(*ours), call(*theirs), ordered)
        assert is_unbuilt(ours[0])


@pytest.mark.parametrize("method", calls.SKLEARN_METHODS)
@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_scikit_learn_s_queries(taken, name, method):
    metrics = [{}, {"metric": "l1"}, {"metric": "chebyshev"}, {"p": 3}, {"metric": "haversine"}]
    for seed in range(30):
        rng = np.random.default_rng(seed)
        options, rows = (
            pick(rng, *metrics[: 4 + (name == "BallTree")]),
            table(rng, 60, 2, False) / 3,
        )
        call, ordered = calls.sklearn_call(rng, method, 2, False)
        ours, theirs = (
            getattr(each, name)(rows, **options) for each in (neighbors, sklearn.neighbors)
        )
        assert_alike(call(ours), call(theirs), ordered)
        assert is_unbuilt(ours)


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.KDTree([[0, np.nan]] * 9),
        lambda m: m.KDTree(ROWS[:, 0]),
        lambda m: m.KDTree(ROWS, 0),
        lambda m: m.KDTree(ROWS).query([[0, np.inf]]),
        lambda m: m.KDTree(ROWS).query([[0, 1, 2]]),
        lambda m: m.KDTree(ROWS).query(ROWS, -1),
        lambda m: m.KDTree(ROWS).query(ROWS + 1j),
        lambda m: m.KDTree(ROWS).query(ROWS, p=0.5),
        lambda m: m.KDTree(ROWS).query(ROWS, workers=0),
        lambda m: m.KDTree(ROWS).query_radius(ROWS, 1, sort_results=True),
        lambda m: m.KDTree(ROWS).query_pairs(0.01, output_type="list"),
    ],
)
@pytest.mark.parametrize("modules", [(spatial, scipy.spatial), (neighbors, sklearn.neighbors)])
def test_bad_input_raises_what_the_original_does(taken, modules, call):
    ours, theirs = (outcome(lambda each=each: call(each)) for each in modules)
    assert ours is theirs
    assert issubclass(theirs, Exception)


def test_what_we_lack_is_the_original_s(taken):
    unit, other = ROWS % 1, spatial.cKDTree(ROWS[:9] % 1)
    for call in (
        lambda m: m.cKDTree(unit, boxsize=1).query(unit[:99], 3),
        lambda m: float(m.KDTree(unit).tree.split),
        lambda m: (m.cKDTree(unit).indices, m.cKDTree(unit).size, m.cKDTree(unit).maxes),
        lambda m: m.cKDTree(unit).count_neighbors(
            m.cKDTree(other.data), 0.1, weights=(unit[:, 0], None)
        ),
    ):
        assert_alike(call(spatial), call(scipy.spatial))
    for call in (
        lambda m: m.KDTree(unit).kernel_density(unit[:9], 0.1),
        lambda m: m.BallTree(unit, metric="canberra").query(unit[:99], 3),
        lambda m: m.BallTree(unit, sample_weight=unit[:, 0]).kernel_density(unit[:9], 0.1),
        lambda m: m.KDTree(unit).get_arrays()[1],
        lambda m: sklearn.neighbors.NearestNeighbors().fit(m.KDTree(unit)).kneighbors(unit[:99]),
    ):
        assert_alike(call(neighbors), call(sklearn.neighbors))


@pytest.mark.parametrize(
    "owner", [spatial.cKDTree, spatial.KDTree, neighbors.KDTree, neighbors.BallTree]
)
def test_a_tree_owns_its_rows_pickles_and_picks_the_quicker_way(owner):
    load_backend("numba")
    for count in (50, 5000):
        rows = ROWS[:count].copy()
        tree = owner(rows)
        rows[:] = 0
        tree = pickle.loads(pickle.dumps(tree))
        assert (type(tree), tree.query(ROWS[:count])[1].ravel().tolist()) == (
            owner,
            [*range(count)],
        )
    assert is_unbuilt(tree)
    tree.query(ROWS[:1])
    assert not is_unbuilt(tree)


class NamedSciPyTree(spatial.KDTree):
    def __init__(self, name, data):
        super().__init__(data, 7)
        self.name = name


class NamedBallTree(neighbors.BallTree):
    def __init__(self, name, data):
        super().__init__(data, metric="manhattan")
        self.name = name


@pytest.mark.parametrize("owner", [NamedSciPyTree, NamedBallTree])
def test_a_subclass_with_its_own_constructor_pickles(owner):
    tree = owner("mine", np.eye(3))
    twin = pickle.loads(pickle.dumps(tree))
    assert (type(twin), twin.name) == (owner, "mine")
    np.testing.assert_array_equal(twin.query([[3, 2, 0]], 3), tree.query([[3, 2, 0]], 3))
