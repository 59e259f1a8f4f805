"""Reading a user's file into training rows, queries and labels."""

import tokenize
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from ..arrays import Array
from ..knn import KNN, KNNRegressor
from ..metrics import ALIASES, METRIC_NAMES, resolve_metric

DEFAULT_K = 10
DEFAULT_METRIC = "euclidean"
DEFAULT_P = 2.0
FILE_HELP = "a .npy of rows, an .npz with X and perhaps y and queries, or SciPy's sparse .npz"
TASKS = ("classify", "regress")
OPTIONS: dict[str, dict[str, Any]] = {
    "--k": {"type": int, "help": f"neighbours for each query (default: {DEFAULT_K})"},
    "--metric": {"help": f"{', '.join(METRIC_NAMES)} (default: {DEFAULT_METRIC})"},
    "--p": {"type": float, "help": f"the power for minkowski (default: {DEFAULT_P:g})"},
    "--task": {"choices": TASKS, "help": "what y is for (default: regress if it has fractions)"},
}
ARRAY_NAMES = ("X", "y", "queries")
# How to read rows from the formats that are not taken.
CONVERSIONS = {
    ".csv": "pandas.read_csv(path).to_numpy()",
    ".parquet": "pandas.read_parquet(path).to_numpy()",
    ".hdf5": "h5py.File(path)['train'][:]",
    ".h5": "h5py.File(path)['train'][:]",
    ".fvecs": "np.fromfile(path, 'f4').reshape(-1, 1 + features)[:, 1:]",
}
# Without queries, one row in this many is held out to serve as one, up to MAX_HELD_OUT.
HELD_OUT_EVERY = 10
MAX_HELD_OUT = 10_000
# What NumPy raises for a file that is damaged, or is of another kind.
FORMAT_ERRORS = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


class UnsuitableDataError(ValueError):
    """The comparison cannot be made on this data. The message is for the user."""


@dataclass(frozen=True)
class Job:
    """One search that every tool is given."""

    name: str
    rows: Array
    queries: Array
    k: int = DEFAULT_K
    metric: str = DEFAULT_METRIC
    p: float = DEFAULT_P
    y: Array | None = None
    """A label or a target for each row."""
    query_y: Array | None = None
    """The same for each query, if the queries were held out of the rows."""
    is_regression: bool = False

    def model(self, backend: str) -> KNN | KNNRegressor:
        estimator = KNNRegressor if self.is_regression else KNN
        return estimator(self.k, metric=self.metric, p=self.p, backend=backend)

    def describe(self) -> str:
        count, features = self.rows.shape
        metric = f"minkowski p={self.p:g}" if self.metric == "minkowski" else self.metric
        return f"{self.name}: {count:,} x {features:,} {self.rows.dtype}, k={self.k}, {metric}"


def load_job(
    path: Path, k: int | None, metric: str | None, p: float | None, task: str | None = None
) -> Job:
    """The job that a file and the options describe. An option that is None has its default."""
    k = DEFAULT_K if k is None else k
    metric = DEFAULT_METRIC if metric is None else ALIASES.get(metric, metric)
    if p is not None and metric != "minkowski":
        raise UnsuitableDataError("--p applies only with --metric minkowski.")
    p = DEFAULT_P if p is None else p
    if k < 1:
        raise UnsuitableDataError(f"--k must be at least 1, not {k}.")
    try:
        resolve_metric(metric, p)
    except ValueError as error:
        raise UnsuitableDataError(str(error)) from None
    try:
        return make_job(path.name, _read_arrays(path), k, metric, p, task)
    except UnsuitableDataError as error:
        raise UnsuitableDataError(f"Cannot use {path}: {error}") from None
    except MemoryError:
        raise UnsuitableDataError(f"Cannot use {path}: it does not fit in memory.") from None


def make_job(
    name: str, arrays: dict[str, Array], k: int, metric: str, p: float, task: str | None = None
) -> Job:
    """The job for arrays with some of the `ARRAY_NAMES`."""
    rows, y, is_regression = _checked_table(arrays["X"], "X", metric, p), None, False
    if "y" in arrays:
        y, is_regression = _checked_y(arrays["y"], rows.shape[0], task)
    elif task:
        raise UnsuitableDataError("--task needs y, which it does not hold.")
    if "queries" in arrays:
        queries = _checked_table(arrays["queries"], "queries", metric, p)
        job = Job(name, rows.copy(), queries.copy(), k, metric, p, y, None, is_regression)
    else:
        kept, held_out = _split(rows.shape[0])
        y, query_y = (None, None) if y is None else (y[kept], y[held_out])
        job = Job(name, rows[kept], rows[held_out], k, metric, p, y, query_y, is_regression)
    _check_sizes(job)
    return job


def _read_arrays(path: Path) -> dict[str, Array]:
    """A .npy is mapped, so that memory holds only the copy that `make_job` makes."""
    if conversion := CONVERSIONS.get(path.suffix.lower()):
        raise UnsuitableDataError(
            f"FILE must be {FILE_HELP}. Convert it with np.save('rows.npy', {conversion})."
        )
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"X": np.asarray(loaded)}
        with loaded:
            names = loaded.files
            if {"format", "shape", "data"} <= set(names):
                return {"X": sparse.csr_matrix(sparse.load_npz(path))}
            arrays = {name: np.asarray(loaded[name]) for name in ARRAY_NAMES if name in names}
    except OSError as error:
        raise UnsuitableDataError(f"{error.strerror or error}.") from None
    except FORMAT_ERRORS as error:
        if "Python objects" in str(error) or "Object arrays" in str(error):
            problem = "it holds Python objects, so save X with .astype(float), y with .astype(str)."
        else:
            problem = "it is not a complete .npy or .npz file, as np.save and np.savez write."
        raise UnsuitableDataError(problem) from None
    if "X" not in arrays:
        held = ", ".join(names) or "nothing"
        raise UnsuitableDataError(f"it holds {held}, but no X, as np.savez(file, X=rows) writes.")
    if others := [name for name in names if name not in ARRAY_NAMES]:
        raise UnsuitableDataError(
            f"it also holds {', '.join(others)}, which would be ignored. The names that are read "
            f"are {', '.join(ARRAY_NAMES)}."
        )
    return arrays


def _checked_table(table: Array, name: str, metric: str, p: float) -> Array:
    """The table in the layout that every tool reads without a copy."""
    if table.dtype.kind not in "biuf":
        raise UnsuitableDataError(f"{name} must hold real numbers, but has dtype {table.dtype}.")
    if table.ndim != 2 or 0 in table.shape:
        raise UnsuitableDataError(
            f"{name} must be a table of rows by features, but has shape {table.shape}."
        )
    if not sparse.issparse(table):
        table = np.ascontiguousarray(table, table.dtype.newbyteorder("="))
    try:
        KNN(1, metric=metric, p=p, backend="numpy").fit(table)
    except (ValueError, TypeError) as error:
        raise UnsuitableDataError(str(error).replace("X ", f"{name} ", 1)) from None
    return table


def _checked_y(y: Array, count: int, task: str | None) -> tuple[Array, bool]:
    """Targets or labels, and whether they are targets."""
    if y.shape not in ((count,), (count, 1)):
        raise UnsuitableDataError(
            f"y must have one value for each of the {count:,} rows of X, but has shape {y.shape}."
        )
    if y.dtype.kind not in "biufSU":
        raise UnsuitableDataError(f"y must hold real numbers or strings, but has dtype {y.dtype}.")
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        row = np.isfinite(y).argmin()
        raise UnsuitableDataError(f"y contains NaN or infinity, first in row {row}.")
    y = y.ravel()
    if task == "regress" and y.dtype.kind in "SU":
        raise UnsuitableDataError("y holds strings, so --task cannot be regress.")
    has_fractions = y.dtype.kind == "f" and bool((y != np.round(y)).any())
    if task == "regress" or (task is None and has_fractions):
        return y.astype(np.float64), True
    # Every tool takes whole numbers as labels, and these sort as the labels do.
    return np.unique(y, return_inverse=True)[1], False


def _split(count: int) -> tuple[Array, Array]:
    """The positions of the training rows and of the queries, which are the same in every run."""
    size = min(MAX_HELD_OUT, max(1, count // HELD_OUT_EVERY))
    held_out = np.random.default_rng(0).choice(count, size, replace=False)
    return np.delete(np.arange(count), held_out), held_out


def _check_sizes(job: Job) -> None:
    count, features = job.rows.shape
    if job.queries.shape[1] != features:
        raise UnsuitableDataError(
            f"X has {features:,} features, but queries has {job.queries.shape[1]:,}."
        )
    if job.k > count:
        raise UnsuitableDataError(f"k is {job.k:,}, but there are only {count:,} rows to search.")
