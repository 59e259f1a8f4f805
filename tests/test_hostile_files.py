"""Edited files give the same answers or a `ValueError`, and take little memory either way."""

import io
import json
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse

from knn_accel import KNN

from .helpers import assert_same, normal, run_python
from .inputs.test_blow_ups import peak_of

ROWS = normal(30, 4)
MOST_BYTES = 20e6
NUMBERS = st.sampled_from([-1, 0, 1, 2, 4, 5, 29, 31, 10**9, 2**36, 2**63, 10**30, 0.5, np.inf])
DTYPES = st.sampled_from(["<U0", "|S0", "|V0", "U200000000", "<i4", ">f4", "<f8", "|u1", "O", "T"])
VALUES = st.recursive(
    NUMBERS | DTYPES | st.none() | st.booleans() | st.sampled_from(["cosine", "balanced"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("tuple"), inner),
    max_leaves=4,
)


def members_of(rows, tmp_path):
    names = np.array([f"n{i}" for i in range(30)], object)
    model = KNN(3).fit(rows, np.arange(30) % 3, groups=names[np.arange(30) % 4], ids=names)
    model.remove([4]).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def answers(path, mmap=False):
    model = KNN.load(path, mmap)
    return *model.kneighbors(ROWS), model.predict(ROWS), model.lookup().ids


def check(path, members, edited, mmap=False):
    expected = answers(write(path, members))

    def attempt():
        try:
            return answers(write(path, members | edited), mmap)
        except ValueError:
            return expected

    found, peak = peak_of(attempt)
    assert_same(found, expected)
    assert peak < MOST_BYTES


@pytest.fixture(scope="module", params=[np.array, sparse.csr_array], ids=["dense", "sparse"])
def members(request, tmp_path_factory):
    return members_of(request.param(ROWS), tmp_path_factory.mktemp("files"))


@given(place=st.integers(0, 99), value=VALUES | st.just(KeyError))
@example(place="groups_dtype", value="U200000000")
@example(place="sparse_features", value=10**30)
@settings(max_examples=150)
def test_any_edit_of_the_manifest(members, tmp_path, place, value):
    manifest = json.loads(members["model.json"])
    places = [(part, key) for part in (manifest, manifest["parameters"]) for key in part]
    part, key = (manifest, place) if isinstance(place, str) else places[place % len(places)]
    if value is KeyError:
        del part[key]
    else:
        part[key] = value
    check(tmp_path / "model", members, {"model.json": json.dumps(manifest)})


@given(
    number=st.integers(0, 99),
    edits=st.fixed_dictionaries(
        {},
        optional={
            "descr": DTYPES,
            "fortran_order": st.booleans(),
            "shape": st.lists(NUMBERS, max_size=3).map(tuple),
        },
    ),
    is_emptied=st.booleans(),
    mmap=st.booleans(),
)
@example(number=0, edits={"descr": "<U0", "shape": (10**9,)}, is_emptied=True, mmap=False)
@settings(max_examples=150)
def test_any_edit_of_an_array_s_header(members, tmp_path, number, edits, is_emptied, mmap):
    names = sorted(name for name in members if name.endswith(".npy"))
    name = names[number % len(names)]
    array, file = np.load(io.BytesIO(members[name])), io.BytesIO()
    header = np.lib.format.header_data_from_array_1_0(array) | edits
    np.lib.format.write_array_header_2_0(file, header)
    content = file.getvalue() + (b"" if is_emptied else array.tobytes())
    check(tmp_path / "model", members, {name: content}, mmap)


@pytest.mark.skipif(sys.platform != "linux", reason="needs resource limits")
def test_a_small_file_that_inflates_is_refused_under_a_cap(tmp_path):
    members = members_of(ROWS, tmp_path)
    assert_same(
        answers(write(tmp_path / "zipped", members, zipfile.ZIP_DEFLATED)),
        answers(tmp_path / "model"),
    )
    members["model.json"] = b"[" + b"[]," * 20_000_000 + b"[]]"
    path = write(tmp_path / "model", members, zipfile.ZIP_DEFLATED)
    script = """
        import resource, sys, psutil, pytest
        from knn_accel import KNN
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**25,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        with pytest.raises(ValueError, match="compressed to under 1/20 of its size"):
            KNN.load(sys.argv[1])
    """
    run_python(script, path)
