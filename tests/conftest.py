import functools

import pytest
from hypothesis import HealthCheck, settings

from knn_accel import KNN

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


@pytest.fixture
def knn(backend):
    """`KNN` on each backend in turn."""
    return functools.partial(KNN, backend=backend)


@pytest.fixture
def always_screen(monkeypatch):
    """Tiny searches normally skip the screens. Send them through."""
    monkeypatch.setattr("knn_accel.backends.tiled.search.DIRECT_TERMS", 0)
    monkeypatch.setattr("knn_accel.backends.numba.search.DIRECT_TERMS", 0)
    monkeypatch.setattr("knn_accel.backends.numba.search.DIRECT_QUERIES", 0)
