"""Installing the accelerator on a scikit-learn that may have changed, and removing it."""

import pytest
import sklearn
from sklearn import neighbors
from sklearn.impute import KNNImputer

from knn_accel import accel
from knn_accel.accel import reliance

from .jobs import ROWS, nearest


def test_any_release_is_served_if_it_is_as_we_rely_on(compare, monkeypatch):
    monkeypatch.setattr(sklearn, "__version__", "2.0.0")
    reliance.broken_reliance.cache_clear()
    assert compare(lambda: nearest().kneighbors()) == []


def rows_held_elsewhere(monkeypatch):
    fit = neighbors.NearestNeighbors.fit

    def changed(self, X):
        self._fit_X = fit(self, X)._fit_X.T
        return self

    monkeypatch.setattr(neighbors.NearestNeighbors, "fit", changed)


def other_parameters(monkeypatch):
    owner = neighbors._base.KNeighborsMixin
    monkeypatch.setattr(owner, "kneighbors", lambda self, X=None, exact=True: ROWS)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (rows_held_elsewhere, "all of scikit-learn"),
        (other_parameters, "no longer takes n_neighbors"),
    ],
)
def test_what_has_changed_is_left_alone_and_named_once(monkeypatch, caplog, change, said):
    change(monkeypatch)
    before = neighbors.NearestNeighbors.kneighbors
    reliance.broken_reliance.cache_clear()
    try:
        for _ in range(2):
            accel.install()
            assert neighbors.NearestNeighbors.kneighbors is before
    finally:
        accel.uninstall()
        reliance.broken_reliance.cache_clear()
    (message,) = caplog.messages
    assert "accelerator is off for" in message
    assert said in message


def test_installing_twice_is_undone_at_once():
    def methods():
        return neighbors.NearestNeighbors.kneighbors, KNNImputer.transform

    before = methods()
    accel.install()
    accel.load_ipython_extension(None)
    assert methods()[0].__wrapped__ is before[0]
    accel.unload_ipython_extension(None)
    assert methods() == before
    with pytest.raises(ValueError, match="Unknown backend 'gpu'"):
        accel.install("gpu")
    assert methods() == before
