"""`save`, `load` and pickles."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import textwrap
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from knn_accel import KNN

from .helpers import ROOT, assert_same, normal, segments_of

pytestmark = pytest.mark.cpu_only

FIXTURES = ROOT / "tests" / "fixtures"
ROWS, QUERIES = normal(300, 6), normal(20, 6, seed=1)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.knn"
    KNN(3).fit(ROWS, np.arange(300) % 3).save(path)
    return path


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    "rows",
    [ROWS, np.asfortranarray(ROWS), ROWS[::-1], ROWS.astype(">f2"), ROWS > 0],
    ids=["plain", "fortran", "reversed", "big-endian halves", "bool"],
)
def test_a_loaded_model_answers_the_same_on_any_backend(backend, path, rows, mmap):
    model = KNN(np.int64(4), metric="minkowski", p=np.inf, weights="softmax", memory_limit="1GB")
    model.fit(rows, np.arange(300) % 7).save(str(path))
    loaded = KNN.load(path, mmap=mmap)
    assert loaded.get_params() == model.get_params()
    assert_same(loaded.set_params(backend=backend).kneighbors(QUERIES), model.kneighbors(QUERIES))
    assert_same([loaded.predict()], [model.predict()])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["007", "=1+1", "né\n"]),
        np.array(["NaN", "a\0", "null"], object),
        np.array(["a", "b", "c"], np.dtypes.StringDType()),
        np.array([2**70, 1, 2**70 + 1]),
        np.array([b"a", b"\xff", b"c"]),
        np.array([True, False, True]),
        np.float32([1, 2, 3]),
        np.array([1, 2, 3], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_and_feature_names_survive(path, labels):
    frame = pd.DataFrame({"größe": [0, 1, 2], "1": [0, 0, 0]})
    KNN(1).fit(frame, labels).save(path)
    loaded = KNN.load(path)
    assert_same([loaded.predict(frame)], [labels])
    assert loaded.feature_names_in_.tolist() == ["größe", "1"]


def test_a_search_only_model_is_an_ordinary_npz_file(path):
    KNN().fit(ROWS).save(path)
    assert not hasattr(KNN.load(path), "classes_")
    with np.load(path) as archive:
        assert_same([archive["train_rows"]], [ROWS])


def test_mapping_reads_no_rows_and_the_file_can_be_saved_over(path):
    rows = normal(40_000, 64)
    KNN(backend="numpy").fit(rows).save(path)
    tracemalloc.start()
    loaded = KNN.load(path, mmap=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 50
    assert segments_of(loaded).rows.values.ctypes.data % 64 == 0
    if os.name == "posix":
        loaded.save(path)
    assert loaded.kneighbors(rows[-1:], 1)[1].tolist() == [[39_999]]


def test_what_cannot_be_saved_is_refused(path):
    before = path.read_bytes()
    with pytest.raises(TypeError, match="callable weights=reciprocal"):
        KNN(weights=np.reciprocal).fit(ROWS).save(path)
    with pytest.raises(ValueError, match="Call fit again"):
        KNN().fit(ROWS).set_params(metric="cosine").save(path)
    with pytest.raises(ValueError, match="not a regular file"):
        KNN().fit(ROWS).save(path.parent)
    with pytest.raises(NotFittedError):
        KNN().save(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        KNN().fit(ROWS).save(path.parent / "absent" / "model.knn")
    assert path.read_bytes() == before


@pytest.mark.skipif(os.name != "posix", reason="needs file size limits")
@pytest.mark.parametrize("killed", [False, True], ids=["disk full", "killed"])
@pytest.mark.slow
def test_a_failed_save_leaves_the_earlier_model(path, killed):
    """Past the size limit a write fails, or, with the default signal handler, kills the process."""
    script = f"""
        import resource, signal, sys, numpy
        from knn_accel import KNN
        model = KNN(backend="numpy").fit(numpy.ones((5000, 50)))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        model.save(sys.argv[1])
    """
    before, command = path.read_bytes(), [sys.executable, "-c", textwrap.dedent(script), path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode < 0 if killed else "OSError" in done.stderr
    assert path.read_bytes() == before
    assert len(list(path.parent.iterdir())) == 1 + killed


@pytest.mark.parametrize("mmap", [False, True])
def test_truncated_and_foreign_files_are_refused(path, mmap):
    whole = path.read_bytes()
    np.savez(path.with_suffix(".npz"), train_rows=ROWS)
    foreign = [pickle.dumps(KNN()), b"a,b\n1,2\n", path.with_suffix(".npz").read_bytes()]
    for content in [*foreign, *(whole[:size] for size in range(0, len(whole), 397)), whole[:-1]]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a knn_accel model"):
            KNN.load(path, mmap=mmap)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, expected = path.read_bytes(), KNN.load(path).predict_proba()
    refused = 0
    for position in [*range(0, len(whole), 61), *range(len(whole) - 300, len(whole))]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            assert_same([KNN.load(path).predict_proba()], [expected])
        except ValueError:
            refused += 1
    assert refused > len(whole) // 61


def rewrite(path, name, content):
    """Replace a member of the archive, or with None, drop it."""
    original = shutil.copy(path, path.with_suffix(".old"))
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            if member != name or content is not None:
                new.writestr(member, content if member == name else old.read(member))


def test_a_newer_format_is_refused(path):
    rewrite(path, "model.json", json.dumps({"format": "knn_accel.KNN", "version": 99}))
    with pytest.raises(ValueError, match="format 99 by a newer knn_accel"):
        KNN.load(path)
    with pytest.raises(ValueError, match="format 99 by a newer knn_accel"):
        KNN().__setstate__({"_format": 99})


def as_npy(array, shape=None):
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape or array.shape}
    np.lib.format.write_array_header_2_0(file := io.BytesIO(), header)
    return file.getvalue() + array.tobytes()


def manifest_with(**changes):
    return lambda text: json.dumps(json.loads(text) | changes)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    ("member", "edit"),
    [
        ("train_rows.npy", lambda _: as_npy(np.where(np.arange(300)[:, None] == 7, np.nan, ROWS))),
        ("train_rows.npy", lambda _: as_npy(np.float64(ROWS) * 1e200)),
        ("train_rows.npy", lambda _: as_npy(ROWS, (10**12, 6))),
        ("codes.npy", lambda _: as_npy(np.zeros(300, "u1"), (10**14,))),
        ("classes.npy", lambda _: as_npy(np.arange(30).reshape(15, 2))),
        ("classes.npy", lambda _: as_npy(np.arange(30)[::-1].copy())),
        ("classes.npy", lambda _: as_npy(np.zeros(30))),
        ("model.json", manifest_with(parameters={"colour": 1})),
        ("model.json", manifest_with(parameters={"metric": "colour"})),
        ("model.json", manifest_with(feature_names=["only one"])),
    ],
)
def test_an_edited_file_is_refused_at_load_or_for_mapped_rows_at_first_use(
    path, member, edit, mmap
):
    KNN().fit(ROWS, np.arange(300) % 3).save(path)
    with zipfile.ZipFile(path) as archive:
        content = edit(archive.read(member))
    rewrite(path, member, content)
    with pytest.raises(ValueError, match="damaged"):
        KNN.load(path, mmap).kneighbors() if mmap and "rows" in member else KNN.load(path, mmap)


def manifest_without(key):
    return lambda text: json.dumps({k: v for k, v in json.loads(text).items() if k != key})


def edit_manifest(path, edit):
    with zipfile.ZipFile(path) as archive:
        content = edit(archive.read("model.json"))
    rewrite(path, "model.json", content)


@pytest.fixture
def updated(path):
    """The path of a model that has 297 rows of 300, and has lost its last."""
    KNN(1).fit(ROWS, np.arange(300) % 3, groups=np.arange(300) % 2).remove([0, 7, 299]).save(path)
    return path


@pytest.mark.parametrize("issued", [None, -1, 297, 299, 301, 2**33, 2**70])
def test_a_wrong_count_of_issued_indices_is_refused(updated, issued):
    edit = manifest_without("issued") if issued is None else manifest_with(issued=issued)
    edit_manifest(updated, edit)
    with pytest.raises(ValueError, match=r"damaged.*issued"):
        KNN.load(updated)


@pytest.mark.parametrize("issued", [None, 297, 298, 10**9, 2**33])
def test_an_impossible_count_is_refused_in_a_file_that_has_it_once(updated, issued):
    rewrite(updated, "issued.npy", None)
    with pytest.raises(ValueError, match=r"damaged.*lacks issued\.npy"):
        KNN.load(updated)
    rewrite(updated, "seal.txt", None)
    edit_manifest(updated, manifest_with(version=2))  # which did not always have it
    assert KNN.load(updated).partial_fit([[9] * 6], [0], groups=0).get_rows([300]).min() == 9
    edit = manifest_without("issued") if issued is None else manifest_with(issued=issued)
    edit_manifest(updated, edit)
    with pytest.raises(ValueError, match=r"damaged.*issued"):
        KNN.load(updated)


@pytest.mark.parametrize("edit", [manifest_with(grouped=False), manifest_with(labelled=False)])
def test_labels_that_the_manifest_leaves_out_are_not_dropped(updated, edit):
    edit_manifest(updated, edit)
    with pytest.raises(ValueError, match="leaves out"):
        KNN.load(updated)


def test_pickled_arrays_in_a_file_are_not_loaded(path):
    np.save(path.with_suffix(".npy"), np.array([1, 2, 3], object))
    rewrite(path, "classes.npy", path.with_suffix(".npy").read_bytes())
    with pytest.raises(ValueError, match=r"header of classes\.npy"):
        KNN.load(path)


def each_way_to_load(name):
    ways = {
        "file": lambda: KNN.load(FIXTURES / f"{name}.knn"),
        "mapped": lambda: KNN.load(FIXTURES / f"{name}.knn", mmap=True),
        "pickle": lambda: pickle.loads((FIXTURES / f"{name}.pickle").read_bytes()),
    }
    return pytest.mark.parametrize("load", list(ways.values()), ids=list(ways))


@each_way_to_load("format-1")
def test_models_stored_in_format_1_still_open(load):
    """Rows (0, 0), (1, 0), (4, 4), (5, 4) with labels a, a, b, b."""
    model, query = load(), pd.DataFrame({"x": [2], "y": [1]})
    assert (model.k, model.metric, model.weights) == (3, "manhattan", "distance")
    assert_same(model.kneighbors(query), (np.array([[2.0, 3, 5]]), np.array([[1, 0, 2]])))
    assert model.predict(query).tolist() == ["a"]
    assert model.feature_names_in_.tolist() == ["x", "y"]


def test_a_sweep_result_pickled_in_format_1_still_opens():
    """Leave-one-out on rows 0, 1, 2, 8, 9 with labels a, a, a, b, b."""
    result = pickle.loads((FIXTURES / "format-1-sweep.pickle").read_bytes())
    assert result.scores == {
        (1, "uniform"): 1.0,
        (1, "distance"): 1.0,
        (3, "uniform"): 0.6,
        (3, "distance"): 1.0,
    }
    assert "Best: 1.0000 at k=1" in repr(result)


@each_way_to_load("format-5")
def test_models_stored_in_format_5_still_open(load):
    """Rows 0, 1, 4, 5 had ids a to d. Then b was removed, and d was replaced by row 6."""
    model, noon = load(), pd.Timestamp("2024-01-03 13:00", tz="Europe/Paris")
    known = model.lookup()
    assert (known.indices.tolist(), known.ids.tolist()) == ([0, 2, 4], ["a", "c", "d"])
    assert (known.labels.tolist(), known.groups.tolist()) == (["low", "high", "top"], [7, 8, 8])
    assert known.attributes["price"].tolist() == [0.5, 2.5, 9.0]
    found = model.search([[5.5]], k=1, between={"seen": (None, noon)})
    assert (found.ids.tolist(), found.distances.tolist()) == ([["c"]], [[1.5]])


def test_a_tree_and_a_clusterer_pickled_in_format_5_still_open():
    """Each had rows 0, 1, 5, 8, 9."""
    ball, kd, dbscan, hdbscan = pickle.loads((FIXTURES / "format-5-others.pickle").read_bytes())
    assert ball.query([[7]], 2)[1].tolist() == kd.query([[7]], 2)[1].tolist() == [[3, 2]]
    assert dbscan.labels_.tolist() == hdbscan.dbscan_clustering(1.5, 2).tolist() == [0, 0, -1, 1, 1]
