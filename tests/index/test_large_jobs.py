"""Memory limits, mapped files, progress and Ctrl-C."""

import gc
import re
import time
import tracemalloc

import numpy as np
import pytest

from knn_accel import KNN
from knn_accel.backends import host

from .. import hard_inputs, oracle
from ..helpers import METRICS, assert_same, normal

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]

on_the_host = pytest.mark.parametrize("backend", ["numpy", "numba"])


def scratch_bytes(call):
    """The peak that `call` allocates beyond what it returns. A first call loads the compiler."""
    call()
    gc.collect()
    tracemalloc.start()
    try:
        results = call()
        return tracemalloc.get_traced_memory()[1] - sum(result.nbytes for result in results)
    finally:
        tracemalloc.stop()


def minimum(call):
    with pytest.raises(ValueError, match="minimum") as refusal:
        call()
    return int(re.search(r"(\d+) bytes \(", str(refusal.value))[1])


@on_the_host
@pytest.mark.parametrize(
    ("name", "metric", "k"),
    [
        ("offset", "euclidean", 10),
        ("offset", "cosine", 700),
        ("identical", "euclidean", 10),
        ("far_clusters", "euclidean", 10),
        ("uint8_pixels", "manhattan", 3),
        ("latitude_longitude", "euclidean", 10),
    ],
)
def test_the_smallest_accepted_limit_is_kept(knn, name, metric, k):
    rows, queries = hard_inputs.make(name, 30_000, 100)
    limit = minimum(lambda: knn(k, metric=metric, memory_limit=1).fit(rows))
    model = knn(k, metric=metric, memory_limit=limit, n_jobs=4, copy=False)
    assert scratch_bytes(lambda: model.fit(rows).kneighbors(queries)) <= limit
    assert_same(model.kneighbors(queries), knn(k, metric=metric).fit(rows).kneighbors(queries))


@on_the_host
@pytest.mark.parametrize("features", [3, 40])
def test_packed_rows_and_labels_count_toward_the_limit(knn, features):
    rows, labels = normal(100_000, features), np.arange(100_000) % 1000
    for limit in (6 * 10**6, 25 * 10**6):
        model = knn(weights="distance", memory_limit=limit, copy=False)
        assert scratch_bytes(lambda m=model: [m.fit(rows, labels).predict(rows[:30])]) <= limit


@on_the_host
def test_predict_holds_nothing_for_each_query_but_its_answer(knn):
    model = knn(50, memory_limit="4MB").fit(normal(500, 4), np.arange(500))
    queries = normal(20_000, 4, seed=1)  # whose neighbours take 16 MB, and their votes 80 MB
    assert scratch_bytes(lambda: [model.predict(queries)]) <= 4e6


def test_a_larger_k_than_the_limit_allows_is_refused_at_once():
    model = KNN(memory_limit="4MB").fit(normal(30_000, 4))
    assert minimum(lambda: model.kneighbors(k=29_000)) > 4e6


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "rows.npy"
    np.save(path, np.random.default_rng(0).integers(0, 256, (170_000, 256), np.uint8))
    return np.load(path, mmap_mode="r")


@on_the_host
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_a_mapped_file_is_never_copied_whole(knn, mapped, metric, p):
    model = knn(metric=metric, p=p)
    assert scratch_bytes(lambda: model.fit(mapped).kneighbors(mapped[:4])) < mapped.nbytes / 2


@on_the_host
def test_mapped_queries_are_streamed(knn, mapped):
    mapped = mapped[:50_000]
    model = knn(1, memory_limit="8MB").fit(mapped[:20])
    assert scratch_bytes(lambda: model.kneighbors(mapped)) <= 8e6
    actual = [result[-50:] for result in model.kneighbors(mapped)]
    assert_same(actual, oracle.kneighbors(mapped[:20], mapped[-50:], 1))


@pytest.mark.parametrize(("controller", "listed"), [("", ""), ("memory", "cpu,memory")])
@pytest.mark.parametrize("limited", ["", "slurm", "slurm/job_7"])
def test_free_memory_respects_any_cgroup_above_the_process(
    monkeypatch, tmp_path, controller, listed, limited
):
    monkeypatch.setattr(host, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(host.psutil, "LINUX", True)
    (tmp_path / "own").write_text(f"3:pids:/other\n0:{listed}:/slurm/job_7\n")
    (folder := tmp_path / controller / limited).mkdir(parents=True, exist_ok=True)
    (folder / "memory.stat").write_text("anon 3000\ninactive_file 1500\nactive_file 500\n")
    version_1 = [("memory.limit_in_bytes", "memory.usage_in_bytes")]
    version_2 = [("memory.max", "memory.current"), ("memory.high", "memory.current")]
    for limit, usage in version_1 if controller else version_2:
        (folder / limit).write_text("9000\n")
        (folder / usage).write_text("5000\n")
        assert host.free_host_memory() == 6000
        (folder / limit).write_text("max\n")
        assert host.free_host_memory() > 10**6


@pytest.mark.parametrize("library", ["h5py", "zarr"])
def test_queries_in_a_store_are_streamed(knn, tmp_path, library):
    module, table = pytest.importorskip(library), normal(30_000, 100)
    if library == "h5py":
        stored = module.File(tmp_path / "table", "w").create_dataset("X", data=table)
    else:
        stored = module.array(table, chunks=(500, 100))
    model = knn(1, memory_limit="4MB").fit(table[:50])
    assert scratch_bytes(lambda: model.kneighbors(stored)) <= 4e6
    assert_same(model.kneighbors(stored), model.kneighbors(table))


def test_many_string_labels_are_encoded_within_the_limit():
    rows, labels = normal(300_000, 2), (np.arange(300_000) % 20_000).astype("U8")
    model = KNN(backend="numpy", memory_limit="8MB")
    assert scratch_bytes(lambda: [model.fit(rows, labels).classes_]) <= 8e6


def test_progress_shows_the_count_rate_and_time_left(knn, capsys):
    model = knn().fit(normal(200, 4))
    model.kneighbors()
    assert capsys.readouterr().err == ""
    model.set_params(progress=True).kneighbors()
    assert re.search(r"200/200 \[\d\d:\d\d<\d\d:\d\d, .*query", capsys.readouterr().err)


@on_the_host
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_search_and_leaves_the_model_usable(knn, interruptible, n_jobs):
    rows = normal(40_000, 64)
    model = knn(metric="minkowski", p=1.5, n_jobs=n_jobs).fit(rows)
    before = model.kneighbors(rows[:1])
    interruptible(0.3)
    with pytest.raises(KeyboardInterrupt):
        model.kneighbors(rows)  # 10¹¹ powers: a minute or more
    busy = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - busy < 0.25, "a worker thread is still searching"
    assert_same(model.kneighbors(rows[:1]), before)
