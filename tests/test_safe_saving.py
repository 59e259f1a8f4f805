"""Saving loses nothing and leaks nothing, and a damaged file gives no answer."""

import contextlib
import os
import pickle
import struct
import sys

import numpy as np
import pytest
from scipy import sparse

from knn_accel import KNN

from .helpers import normal

ROWS = normal(300, 6).astype(float)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_removed_row_leaves_no_trace_of_its_values(tmp_path, form):
    rows, secret = ROWS.copy(), 987654.125
    rows[5, 2] = secret
    model = KNN().fit(form(rows)).remove([5])
    model.save(tmp_path / "model.knn")
    for stored in ((tmp_path / "model.knn").read_bytes(), pickle.dumps(model)):
        for trace in (b"987654", struct.pack("<d", secret), struct.pack(">d", secret)):
            assert trace not in stored


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "use",
    [
        lambda model, path: model.kneighbors(ROWS[:1]),
        lambda model, path: model.radius_neighbors(radius=1, count_only=True),
        lambda model, path: model.get_rows([0]),
        lambda model, path: model.partial_fit(ROWS[:1]),
        lambda model, path: model.save(path),
        lambda model, path: pickle.dumps(model),
    ],
    ids=["kneighbors", "radius", "get_rows", "partial_fit", "save", "pickle"],
)
def test_mapped_rows_with_a_wrong_checksum_are_refused_at_any_first_use(tmp_path, form, use):
    path = tmp_path / "model.knn"
    KNN().fit(form(ROWS)).save(path)
    path.write_bytes(path.read_bytes().replace(ROWS[100:110].tobytes(), np.ones(60).tobytes()))
    model = KNN.load(path, mmap=True)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"damaged.*checksum"):
            use(model, tmp_path / "other.knn")


def test_a_read_only_file_is_not_replaced(tmp_path):
    path = tmp_path / "model.knn"
    path.write_bytes(b"precious")
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        KNN().fit(ROWS).save(path)
    assert path.read_bytes() == b"precious"


@pytest.mark.parametrize("name", ["rows.npy", "rows.raw"])
def test_the_file_of_the_rows_is_not_replaced(tmp_path, name):
    path, link = tmp_path / name, tmp_path / "link"
    if path.suffix == ".npy":
        np.save(path, ROWS)
        rows = np.load(path, mmap_mode="r")
    else:
        ROWS.tofile(path)
        rows = np.memmap(path, float, "r", shape=ROWS.shape)
    link.symlink_to(path)
    before = path.read_bytes()
    for target in (path, link):
        with pytest.raises(ValueError, match="holds an array"):
            KNN().fit(rows[10:]).save(target)
    assert path.read_bytes() == before


def test_a_mapped_model_can_replace_its_own_file(tmp_path):
    path = tmp_path / "model.knn"
    KNN().fit(ROWS).save(path)
    KNN.load(path, mmap=True).remove([0]).save(path)
    assert KNN.load(path).lookup().indices.tolist() == list(range(1, 300))


@pytest.mark.skipif(sys.platform != "linux", reason="needs extended attributes")
def test_the_owner_and_attributes_are_kept_and_the_folder_is_synced(tmp_path, monkeypatch):
    path, model = tmp_path / "model.knn", KNN(1).fit([[0]])
    model.save(path)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    with contextlib.suppress(OSError):  # not every file system has them
        os.setxattr(path, "user.colour", b"red")
    attributes, synced = os.listxattr(path), []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    model.save(path)
    assert (path.stat().st_uid, path.stat().st_gid, os.listxattr(path)) == (*owner, attributes)
    assert synced == [path.stat().st_ino, tmp_path.stat().st_ino]
