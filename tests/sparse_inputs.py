"""Tables that are mostly zeros, as dense arrays for the oracle."""

import numpy as np
from hypothesis import strategies as st

SPARSE_METRICS = ["euclidean", "manhattan", "cosine", "inner_product", "jaccard"]
ALL_METRICS = [(name, 2) for name in (*SPARSE_METRICS, "hamming", "chebyshev")] + [("minkowski", 3)]


def texts(count, features=120, seed=0):
    """Positive values, in columns that run from common to rare. Some rows are empty."""
    rng = np.random.default_rng(seed)
    shares = 0.9 / np.arange(1, features + 1)
    stored = (rng.random((count, features)) < shares) & (rng.random((count, 1)) < 0.95)
    return rng.uniform(0.1, 1, (count, features)) * stored


@st.composite
def awkward_sparse_tables(draw):
    """Rows and queries of any sign, scale and density, with ties, outliers and empty rows."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows, queries = draw(st.sampled_from([1, 9, 70, 200])), draw(st.integers(1, 6))
    shape = (rows + queries, draw(st.sampled_from([1, 7, 40, 170])))
    values = {
        "signed": rng.standard_normal(shape),
        "heavy tails": rng.standard_t(1, shape),
        "binary": np.ones(shape),
        "whole": rng.integers(-3, 4, shape) * 1.0,
        "grid": rng.integers(1, 4, shape) * 0.1,
        "near copies": rng.standard_normal(shape[1]) + 1e-7 * rng.standard_normal(shape),
    }
    shares = rng.choice(
        draw(st.sampled_from([[0.02], [0.02, 0.02, 0.3], [0.05, 0.9], [1]])), shape[1]
    )
    table = values[draw(st.sampled_from(list(values)))] * (rng.random(shape) < shares)
    table[:, 0] += draw(st.sampled_from([0, 0, 0, 2000, 1e9]))
    table[rng.random(shape[0]) < 0.1] *= draw(st.sampled_from([1, 1, 0, 1e-30, 1e8, 1e20]))
    table *= draw(st.sampled_from([1, 1, 1, 1, 1e-25, 1e20, 1e-160, 1e-310, 1e50]))
    table[-1] = table[0]
    return table[:rows], table[rows:]
