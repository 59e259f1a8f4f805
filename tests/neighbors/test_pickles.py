"""Pickles of the drop-ins, which every later release must open.

Each file under fixtures/neighbors/ is `pickle.dumps(fitted(name), 4)` from release 0.1 at its
oldest dependencies. Add files for a new format; never replace these.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

from knn_accel import neighbors

from .test_neighbors import assert_close

FIXTURES = Path(__file__).parent.parent / "fixtures" / "neighbors"
ROWS = np.sqrt(np.arange(36.0) * 7 % 23).reshape(12, 3)
NAMES = np.array(["ant", "bee", "cat"])[np.arange(12) % 3]
MODELS = {
    "classifier": ("KNeighborsClassifier", {"weights": "distance"}, ROWS, NAMES),
    "classifier_outputs": ("KNeighborsClassifier", {"p": 3}, ROWS, np.c_[NAMES, NAMES[::-1]]),
    "regressor": ("KNeighborsRegressor", {"metric": "l1"}, ROWS, ROWS[:, :2]),
    "nearest": ("NearestNeighbors", {"radius": 2.5}, ROWS, None),
    "nearest_canberra": ("NearestNeighbors", {"metric": "canberra"}, ROWS, None),
    "nearest_sparse": ("NearestNeighbors", {"p": 1}, sparse.csr_matrix(ROWS), None),
    "transformer": ("KNeighborsTransformer", {"metric": "cosine"}, ROWS, None),
}


def fitted(name):
    estimator, parameters, X, y = MODELS[name]
    return getattr(neighbors, estimator)(n_neighbors=3, **parameters).fit(X, y)


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_pickle_answers_like_a_fresh_fit(name):
    stored, fresh = pickle.loads((FIXTURES / f"{name}.pickle").read_bytes()), fitted(name)
    assert stored.get_params() == fresh.get_params()
    # Sparse rows used to be handed over, and such a model stays as it was.
    assert stored.backend_ == ("sklearn" if name == "nearest_sparse" else fresh.backend_)
    for method in ["kneighbors", "predict", "predict_proba", "transform", "radius_neighbors"]:
        if hasattr(fresh, method):
            assert_close(getattr(stored, method)(ROWS + 0.3), getattr(fresh, method)(ROWS + 0.3))


@pytest.mark.parametrize("name", MODELS)
def test_a_pickle_names_only_numpy_and_the_public_class(name):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, attribute):
            named.add((module, attribute))
            return super().find_class(module, attribute)

    model = fitted(name)
    model.kneighbors(sparse.csr_matrix(ROWS) if name == "nearest" else ROWS)
    Recorder(io.BytesIO(pickle.dumps(model))).load()
    others = {entry for entry in named if not entry[0].startswith("numpy")}
    assert others == {("knn_accel.neighbors", MODELS[name][0])}
