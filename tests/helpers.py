import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import strategies as st

ROOT = Path(__file__).parent.parent
SCREENED_METRICS = ["euclidean", "cosine", "inner_product", "manhattan", "chebyshev"]
METRICS = [(name, 2) for name in SCREENED_METRICS] + [("minkowski", 3)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(actual, expected):
    """Tuples of arrays that are equal in dtype, shape and every value."""
    for left, right in reversed(list(zip(actual, expected, strict=True))):
        np.testing.assert_array_equal(left, right, strict=True)


def run_python(source, *arguments, cwd=ROOT, **environment):
    """Run a script in a fresh interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def local_client(workers):
    """A client of a Dask cluster of one-thread worker processes on loopback."""
    from distributed import Client, LocalCluster

    options = {"threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with (
        mock.patch.dict(os.environ),  # a cluster leaves OMP_NUM_THREADS=1 behind
        LocalCluster(n_workers=workers, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@st.composite
def awkward_tables(draw, most_rows=150):
    """Rows and queries of mixed scale and offset, with ties, zeros, outliers and near copies."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, queries = draw(st.integers(1, most_rows)), draw(st.integers(1, 14))
    shape = (rows + queries, draw(st.sampled_from([1, 2, 3, 8, 9, 31, 130, 300])))
    table = draw(
        st.sampled_from(
            [
                rng.standard_normal(shape),
                rng.standard_t(1, shape),
                rng.integers(-2, 3, shape) * 0.1,
                # Constant and alternating rows make rounding errors add up instead of cancelling.
                rng.standard_normal((shape[0], 1)) * rng.choice([-1, 1], shape[1]),
                rng.standard_normal(shape[1]) + 1e-6 * rng.standard_normal(shape),
            ]
        )
    )
    table = table * 10.0 ** (rng.uniform(0, draw(st.sampled_from([0, 4])), shape[1]))
    table = table + draw(st.sampled_from([0, 0, 1e3, 1e9])) * rng.choice([-1, 1], (shape[0], 1))
    table[rng.random(shape[0]) < 0.1] *= draw(st.sampled_from([1, 0, 1e-30, 1e8, 1e20]))
    table = table * draw(st.sampled_from([1, 1, 1, 1e-25, 1e20, 1e-160, 1e-310, 1e50]))
    table[-1] = table[0]
    return table[:rows], table[rows:]


def segments_of(model):
    """A model's segments."""
    return model._index.table


def searcher_of(model):
    """The searcher of a model's first segment, for tests of how it works."""
    return segments_of(model).parts[0].store.prepared.searcher
