"""Dask arrays as queries and as training rows, on a real multi-process cluster on loopback."""

import gc
import os
import pickle
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import as_completed, futures_of, get_worker

from knn_accel import KNN

from .. import hard_inputs, oracle
from ..contract.test_metrics import table_for
from ..helpers import assert_same, local_client, normal
from ..holes import holey

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]

ROWS, QUERIES = hard_inputs.make("binary", 900, 70)  # full of ties, across shards too
LABELS = np.array(["a", "b", "c"])[np.arange(900) % 3]
ROW_CHUNKS = ((0, 3, 400, 0, 97, *[40] * 10), (10, 14))
QUERY_CHUNKS = ((0, 1, 49, 0, 20), (24,))


def cluster_client():
    with local_client(2) as client:
        yield client


client = pytest.fixture(scope="class")(cluster_client)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def answers(model, queries):
    return [*model.kneighbors(queries), model.predict(queries), model.predict_proba(queries)]


def log_preparations():
    """On a worker: record the (rows, threads) of each searcher that is built."""
    from knn_accel.index.dispatch import load_backend

    backend, log = load_backend("numpy"), []

    def prepare(rows, metric, memory, threads):
        log.append((rows.count, threads))
        return type(backend).prepare(backend, rows, metric, memory, threads)

    backend.prepare, get_worker().preparations = prepare, log


def preparations(client):
    return list(client.run(lambda dask_worker: dask_worker.preparations).values())


def start_logging(client):
    workers = client.scheduler_info()["workers"]
    client.gather([client.submit(log_preparations, workers=[w], pure=False) for w in workers])


def replicas(client):
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    return [sum(name.startswith("knn-model") for name in names) for names in plugins]


@pytest.mark.usefixtures("client")
class TestOnACluster:
    @pytest.mark.parametrize("backend", ["numpy", "numba"])
    @pytest.mark.parametrize("sharded", [False, True])
    def test_lazy_answers_equal_local_ones(self, knn, sharded):
        model = knn(weights="distance").fit(
            da.from_array(ROWS, ROW_CHUNKS) if sharded else ROWS, LABELS
        )
        lazy = answers(model, da.from_array(QUERIES, QUERY_CHUNKS))
        expected = answers(KNN(weights="distance").fit(ROWS, LABELS), QUERIES)
        assert [(type(a), a.shape, a.dtype) for a in lazy] == [
            (da.Array, e.shape, e.dtype) for e in expected
        ]
        assert_same(dask.compute(*lazy), expected)
        assert_same(expected[:2], oracle.kneighbors(ROWS, QUERIES, 10))
        assert model.backend_ == model.backend

    def test_a_sharded_model_answers_arrays_and_leaves_one_out(self):
        sharded = KNN().fit(da.from_array(ROWS, 300), da.from_array(LABELS, 200))
        local, truth = KNN().fit(ROWS, LABELS), LABELS[:70]
        assert_same(sharded.kneighbors(QUERIES, 900), local.kneighbors(QUERIES, 900))
        assert_same(sharded.kneighbors(QUERIES[:0]), local.kneighbors(QUERIES[:0]))
        assert_same(dask.compute(*sharded.kneighbors()), local.kneighbors())
        assert sharded.score() == local.score()
        assert sharded.sweep().scores == local.sweep().scores
        lazy = da.from_array(QUERIES, QUERY_CHUNKS)
        for model in (sharded, local):
            assert model.score(lazy, da.from_array(truth)) == local.score(QUERIES, truth)
            assert model.sweep(lazy, truth).scores == local.sweep(QUERIES, truth).scores

    def test_chunks_of_unknown_size_work(self):
        rows, queries = (da.from_array(table, 300) for table in (ROWS, QUERIES))
        lazy = KNN().fit(rows[rows[:, 0] > 0]).kneighbors(queries[queries[:, 1] > 0])
        expected = oracle.kneighbors(ROWS[ROWS[:, 0] > 0], QUERIES[QUERIES[:, 1] > 0], 10)
        assert_same(dask.compute(*lazy), expected)

    def test_the_model_is_packed_once_on_each_worker_within_its_threads(self, client):
        start_logging(client)
        model = KNN(backend="numpy", n_jobs=8).fit(ROWS, LABELS)
        for _ in range(2):
            model.predict(da.ones((400, 24), chunks=(10, 24))).compute()
            client.amm.run_once()  # drops spare copies of ordinary task data
        assert preparations(client) == [[(900, 1)], [(900, 1)]]

    def test_workers_keep_the_model_as_long_as_it_or_a_result_lives(self, client):
        gc.collect()
        eventually(lambda: replicas(client) == [0, 0])
        result = KNN().fit(ROWS, LABELS).predict(da.from_array(QUERIES, 10)).persist()
        gc.collect()
        assert_same([result.compute()], [KNN().fit(ROWS, LABELS).predict(QUERIES)])
        assert replicas(client) == [1, 1]
        del result
        gc.collect()
        eventually(lambda: replicas(client) == [0, 0])

    @pytest.mark.parametrize("shards", [2, 12])
    def test_shards_are_searched_where_they_lie(self, client, shards):
        home = os.getpid()

        def only_on_workers(block):
            assert os.getpid() != home
            return block

        start_logging(client)
        rows = da.random.default_rng(0).random((24_000, 32), chunks=(24_000 // shards, 32))
        model = KNN(backend="numpy").fit(rows.map_blocks(only_on_workers, meta=rows._meta))
        model.kneighbors(da.ones((400, 32), chunks=(20, 32)))[1].compute()
        assert sum(map(len, preparations(client))) == shards  # a moved shard is prepared again

    @pytest.mark.parametrize("sharded", [False, True])
    def test_radius_searches_and_filters_equal_local_ones(self, client, sharded):
        groups, mask = np.arange(900) // 100, np.arange(900) % 3 > 0
        local = KNN().fit(ROWS, LABELS, groups)
        model = KNN().fit(
            da.from_array(ROWS, ((3, 500, 397), -1)) if sharded else ROWS, LABELS, groups
        )
        lazy, keys = da.from_array(QUERIES, QUERY_CHUNKS), np.arange(70) % 9
        for ask in (
            lambda m, X: m.radius_neighbors(X, radius=2 + keys / 9, where=mask),
            lambda m, X: [m.radius_neighbors(X, radius=2.5, count_only=True, outside=keys)],
            lambda m, X: m.kneighbors(X, within=keys, where=mask),
            lambda m, X: [m.predict(X, outside=keys)],
            lambda m, X: m.radius_neighbors(radius=2),
            lambda m, X: m.kneighbors(within=True),
        ):
            assert_same(dask.compute(*ask(model, lazy)), ask(local, QUERIES))
        assert_same([model.get_rows([700, 2])], [ROWS[[700, 2]]])
        with pytest.raises(ValueError, match="only 0 eligible"):
            dask.compute(model.kneighbors(lazy, within=11))

    @pytest.mark.parametrize("metric", ["hamming", "bit_jaccard", "haversine"])
    def test_shards_take_bits_codes_and_places(self, client, metric):
        rows = table_for(metric, 300)
        local, model = (KNN(metric=metric).fit(X) for X in (rows, da.from_array(rows, (120, -1))))
        assert_same(dask.compute(*model.kneighbors()), local.kneighbors())
        assert_same(*(m.radius_neighbors(rows[:9], radius=0.4) for m in (model, local)))

    def test_shards_take_rows_with_holes(self, client):
        rows, queries = holey(300, 6), holey(40, 6, seed=4)
        local = KNN(metric="nan_euclidean").fit(rows)
        model = KNN(metric="nan_euclidean").fit(da.from_array(rows, (120, -1)))
        lazy = da.from_array(queries, (25, -1))
        assert_same(dask.compute(*model.kneighbors(lazy)), local.kneighbors(queries))

    def test_rows_with_holes_are_searched_as_they_are_locally(self, client):
        rows = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.85, np.nan, ROWS)
        local, sharded = (
            KNN(metric="nan_euclidean").fit(X) for X in (rows, da.from_array(rows, (250, -1)))
        )
        for model in (local, sharded):
            found = model.kneighbors(da.from_array(rows[:60], (25, -1)))
            assert_same(dask.compute(*found), local.kneighbors(rows[:60]))

    def test_an_update_reaches_the_workers_and_a_sharded_model_refuses_one(self, client):
        model, lazy = KNN(1).fit(ROWS[:5]), da.from_array(QUERIES, 40)
        model.kneighbors(lazy)[1].compute()
        model.partial_fit(ROWS[5:]).remove([0, 1])
        assert_same(dask.compute(*model.kneighbors(lazy)), model.kneighbors(QUERIES))
        with pytest.raises(TypeError, match="fit again"):
            KNN().fit(da.from_array(ROWS, 300)).remove([0])

    def test_a_lazy_result_runs_on_local_threads_beside_a_client(self, client):
        model = KNN().fit(ROWS, LABELS)
        result = model.predict(da.from_array(QUERIES, 20))
        for scheduler in ("threads", "synchronous", client):
            assert_same([result.compute(scheduler=scheduler)], [model.predict(QUERIES)])

    def test_bad_input_is_refused(self, tmp_path):
        model = KNN().fit(da.from_array(ROWS, 300), LABELS)
        spoiled = ROWS.copy()
        spoiled[305] = np.nan
        with pytest.raises(ValueError, match=r"chunk 1 .*NaN, first in row 5"):
            model.fit(da.from_array(spoiled, 300))
        with pytest.raises(ValueError, match=r"chunk 3 .*NaN, first in row 5"):
            model.predict(da.from_array(spoiled, 100)).compute()
        with pytest.raises(ValueError, match="k=901 is larger"):
            model.kneighbors(QUERIES, 901)
        with pytest.raises(ValueError, match="X has 3 features"):
            model.predict(da.ones((5, 3)))
        with pytest.raises(ValueError, match="Expected a 2D array"):
            model.predict(da.ones(24))
        with pytest.raises(TypeError, match=r"save is not possible.*Dask"):
            model.save(tmp_path / "model.knn")
        with pytest.raises(TypeError, match=r"Pickling is not possible.*Dask"):
            pickle.dumps(model)
        assert_same([model.predict(QUERIES)], [KNN().fit(ROWS, LABELS).predict(QUERIES)])

    @pytest.mark.parametrize("sharded", [False, True])
    def test_a_job_survives_a_killed_worker(self, client, sharded):
        def slowly(block):
            time.sleep(0.1)
            return block

        client.wait_for_workers(2)
        model = KNN().fit(da.from_array(ROWS, 300) if sharded else ROWS, LABELS)
        victim = next(iter(client.run(os.getpid).values()))
        queries = da.from_array(QUERIES, (2, 24))
        result = model.predict_proba(queries.map_blocks(slowly, meta=queries._meta)).persist()
        next(as_completed(futures_of(result)))
        assert not all(future.done() for future in futures_of(result))
        os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
        assert_same([result.compute()], [KNN().fit(ROWS, LABELS).predict_proba(QUERIES)])


@pytest.mark.parametrize("sharded", [False, True])
def test_dasks_local_threads_need_no_cluster(sharded):
    rows, queries = normal(500, 5), normal(30, 5, seed=1)
    model = KNN().fit(da.from_array(rows, 200) if sharded else rows)
    actual = dask.compute(*model.kneighbors(da.from_array(queries, 7)))
    assert_same(actual, oracle.kneighbors(rows, queries, 10))


def test_models_outlive_their_cluster_or_say_to_fit_again():
    queries, expected = da.from_array(QUERIES, 20), oracle.kneighbors(ROWS, QUERIES, 10)
    with local_client(1) as client:
        whole, restarted = KNN().fit(ROWS), KNN().fit(da.from_array(ROWS, 300))
        assert_same(dask.compute(*whole.kneighbors(queries)), expected)
        client.restart()
        with pytest.raises(RuntimeError, match="fit again"):
            restarted.kneighbors(QUERIES)
        assert_same(dask.compute(*(lazy := whole.kneighbors(queries))), expected)
        closed = KNN().fit(da.from_array(ROWS, 300))
    assert_same(dask.compute(*lazy), expected)
    for use in (closed.kneighbors, lambda: closed.backend_):
        with pytest.raises(RuntimeError, match="fit again"):
            use()
