"""Tables with missing values."""

import numpy as np
from hypothesis import strategies as st

from .helpers import awkward_tables


def with_holes(table, share=0.2, seed=0):
    holes = np.random.default_rng(seed).random(np.shape(table)) < share
    return np.where(holes, np.nan, table)


def holey(count, features, share=0.2, seed=0):
    """Normal float64 rows."""
    return with_holes(
        np.random.default_rng(seed + 1).standard_normal((count, features)), share, seed
    )


@st.composite
def awkward_holey_tables(draw, most_rows=150):
    """`awkward_tables`, with anything from no holes to hardly anything else."""
    rows, queries = draw(awkward_tables(most_rows))
    share, seed = draw(st.sampled_from([0, 0.1, 0.5, 0.95])), draw(st.integers(0, 2**16))
    return with_holes(rows, share, seed), with_holes(queries, share, seed + 1)
