"""What is often passed in place of a table, and what to do with each."""

import os
from collections.abc import Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np


def _remedy_for_object(X: Any) -> str | None:
    """For something that has no rows to index."""
    if hasattr(X, "shape") or hasattr(X, "__array__"):  # SciPy's DOK matrices are dicts
        return None
    if isinstance(X, str | os.PathLike):
        return (
            "If it names a file, read that first, as with np.load(path, mmap_mode='r') or "
            "pandas.read_parquet(path). KNN.load(path) opens a saved model."
        )
    if hasattr(type(X), "to_table"):  # Arrow's datasets and scanners
        return "Call .to_table() first."
    if hasattr(type(X), "read_all"):  # Arrow's streams
        return "Call .read_all() first."
    if isinstance(X, Iterator):
        return "Gather its rows with np.vstack(list(X)), or pass each batch on its own."
    if isinstance(X, Mapping):
        return "Make a data frame of it, or an array with np.column_stack(list(X.values()))."
    if isinstance(X, bytes | bytearray):
        return "For one row of packed bits, pass np.frombuffer(X, np.uint8).reshape(1, -1)."
    return None


def _first_of_flat(X: Any) -> Any:
    """The first value of a sequence of one dimension. None for anything else."""
    if isinstance(X, list | tuple):
        is_flat = bool(X) and isinstance(X[0], Number | np.generic | str | bytes)
        return X[0] if is_flat else None
    # Arrow's columns have no shape.
    is_flat = len(getattr(X, "shape", ())) == 1 or hasattr(type(X), "num_chunks")
    if not is_flat or not hasattr(X, "__array__") or not len(X):
        return None
    values = np.asarray(X)  # polars makes a table of a column of records
    return values[0] if values.ndim == 1 else None


def refuse_non_table(X: Any) -> None:
    """Raise if X is plainly not a table. scikit-learn would print it, and say to reshape it."""
    if remedy := _remedy_for_object(X):
        raise ValueError(f"X is a {type(X).__name__}, not a table of numbers. {remedy}")
    first = _first_of_flat(X)
    if first is None:
        return
    if isinstance(first, bytes):
        raise ValueError(
            "The rows of X are bytes objects, not numbers. For packed bits, pass "
            "np.array([np.frombuffer(row, np.uint8) for row in X]), or name the dtype that they "
            "were written in."
        )
    if isinstance(first, str):
        raise ValueError("The rows of X are strings, not numbers. Turn each into a vector first.")
    if isinstance(first, np.ndarray | Mapping):
        raise ValueError("The rows of X are tensors or records. Make a flat vector of each.")
    raise ValueError(
        f"Expected 2D array, got 1D array of {len(X)} values instead. Reshape your data with "
        "np.reshape(X, (1, -1)) if it is one row, or np.reshape(X, (-1, 1)) if it is one feature."
    )
