"""What a file of rows must hold, and what is said of one that does not."""

import pickle
import re

import numpy as np
import pytest
from scipy import sparse

from knn_accel.__main__ import main
from knn_accel._comparison.data import load_job

from ..helpers import normal

X = normal(50, 3)


def saved(folder, contents):
    """A .npy of an array, an .npz of a dict, or a file of bytes."""
    path = folder / ("rows.npz" if isinstance(contents, dict) else "rows.npy")
    if isinstance(contents, dict):
        np.savez_compressed(path, **contents)
    elif isinstance(contents, bytes):
        path.write_bytes(contents)
    else:
        np.save(path, contents)
    return path


def load(folder, contents):
    return load_job(saved(folder, contents), None, None, None)


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    return printed.err


def test_the_same_tenth_is_held_out_each_time_with_its_labels(tmp_path):
    job = load(tmp_path, {"X": X, "y": np.arange(50)})
    assert len(job.query_y) == 5
    assert sorted([*job.y, *job.query_y]) == list(range(50))
    np.testing.assert_array_equal(job.rows, X[job.y])
    np.testing.assert_array_equal(job.queries, X[job.query_y])
    np.testing.assert_array_equal(load(tmp_path, X).queries, job.queries)


def test_given_queries_leave_all_the_rows_to_search(tmp_path):
    job = load(tmp_path, {"X": X, "queries": X[:7] + 1})
    np.testing.assert_array_equal(job.rows, X, strict=True)
    np.testing.assert_array_equal(job.queries, X[:7] + 1, strict=True)


def test_rows_get_native_order_and_keep_their_dtype(tmp_path):
    job = load(tmp_path, np.asfortranarray(X.astype(">f4")))
    assert job.rows.flags.c_contiguous
    np.testing.assert_array_equal(job.rows, load(tmp_path, X).rows, strict=True)


@pytest.mark.parametrize(
    ("y", "is_regression"),
    [(X[:, 0], True), (X[:, :1], True), (X[:, 0].round(), False), (X[:, 0].astype("S1"), False)],
)
def test_only_fractions_make_y_a_target(tmp_path, y, is_regression):
    assert load(tmp_path, {"X": X, "y": y}).is_regression == is_regression


def with_nan(row):
    table = X.copy()
    table[row, 1] = np.nan
    return table


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (b"", "", "not a complete .npy or .npz"),
        (b"a,b\n1,2\n", "", "not a complete .npy or .npz"),
        (X.astype(object), "", "Python objects"),
        ({"X": X, "y": np.array(["a"] * 50, object)}, "", "Python objects"),
        ({"x": X, "labels": X[:, 0]}, "", "holds x, labels, but no X"),
        (X[:, 0], "", r"rows by features, but has shape \(50,\)"),
        (X.reshape(5, 10, 3), "", "rows by features"),
        (X[:0], "", "rows by features"),
        (X.astype(str), "", "real numbers"),
        (X.astype(complex), "", "real numbers"),
        (with_nan(41), "", "X contains NaN, first in row 41"),
        ({"X": X, "queries": with_nan(3)}, "", "queries contains NaN, first in row 3"),
        ({"X": X, "queries": X[:, :2]}, "", "X has 3 features, but queries has 2"),
        ({"X": X, "y": X[:9, 0]}, "", "each of the 50 rows"),
        ({"X": X, "y": with_nan(8)[:, 1]}, "", "y contains NaN or infinity, first in row 8"),
        (X, "--k 46", "only 45 rows"),
        (X[:1], "--k 1", "only 0 rows"),
        (X, "--k 0", "at least 1"),
        (X, "--metric cosin", "Unknown metric 'cosin'"),
        (X, "--metric haversine", "needs 2 columns"),
        (X, "--metric bit_hamming", "packed bits"),
        (X, "--p 3", "only with --metric minkowski"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_does_not_suit_gets_one_line(tmp_path, capsys, contents, options, message):
    assert re.search(message, refusal(capsys, saved(tmp_path, contents), *options.split()))


@pytest.mark.parametrize("contents", [X, {"X": X}], ids=["npy", "npz"])
def test_a_file_cut_short_anywhere_is_refused(tmp_path, capsys, contents):
    path = saved(tmp_path, contents)
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        assert "not a complete" in refusal(capsys, path)


def test_a_missing_file_is_named(tmp_path, capsys):
    assert "absent.npy: No such file" in refusal(capsys, tmp_path / "absent.npy")


def test_a_pickle_is_not_loaded(tmp_path, capsys):
    class MakesAFile:
        def __reduce__(self):
            return (tmp_path / "made").touch, ()

    holder = np.array([MakesAFile()])
    for contents in (pickle.dumps(holder), holder, {"X": holder}):
        refusal(capsys, saved(tmp_path, contents))
    assert not (tmp_path / "made").exists()


def test_arrays_that_would_be_ignored_are_named(tmp_path, capsys):
    path = saved(tmp_path, {"X": X, "Y": np.arange(50), "Q": X[:3]})
    assert "also holds Y, Q" in refusal(capsys, path)


@pytest.mark.parametrize("suffix", [".hdf5", ".fvecs", ".csv", ".parquet"])
def test_another_format_is_refused_with_a_way_to_convert_it(tmp_path, capsys, suffix):
    (path := tmp_path / f"rows{suffix}").write_text("1,2")
    assert re.search(r"must be a \.npy .* Convert it with np\.save", refusal(capsys, path))


@pytest.mark.parametrize(("task", "said"), [(None, "as 45 classes"), ("regress", "as numbers")])
def test_whole_targets_are_classes_unless_the_task_says_otherwise(
    tmp_path, capsys, quick, task, said
):
    path = saved(tmp_path, {"X": X, "y": np.arange(50)})
    assert main([str(path), *["--task", task] * bool(task)]) == 0
    printed = capsys.readouterr().out
    assert (said in printed, "R^2" in printed) == (True, bool(task))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("knn_accel._comparison.command.ROUND_SECONDS", 0.005)


@pytest.mark.parametrize("metric", ["cosine", "nan_euclidean"])
def test_sparse_rows_and_rows_with_holes_are_compared(tmp_path, capsys, quick, metric):
    path, rows = tmp_path / "rows.npz", normal(200, 12)
    if metric == "cosine":
        sparse.save_npz(path, sparse.coo_array(np.where(rows > 0.3, rows, 0)))
    else:
        np.savez(path, X=np.where(rows > 1, np.nan, rows))
    assert main([str(path), "--metric", metric]) == 0
    assert "scikit-learn agrees on all 20 queries" in capsys.readouterr().out
