"""`python -m knn_accel FILE` reports each tool, and whether the answers agree."""

import re
from unittest import mock

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from knn_accel import KNN, available_backends
from knn_accel.__main__ import main
from knn_accel._comparison import command
from knn_accel.index.dispatch import load_backend
from knn_accel.metrics import METRIC_NAMES

from ..helpers import normal

X = normal(300, 4)
FIGURES = r" +[\d,]+( +[\d,]+\.\d)+"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "ROUND_SECONDS", 1e-3)
    monkeypatch.setattr(command, "TOTAL_SECONDS", 1e4)
    monkeypatch.setattr(command.timing, "FIXED_COST_RATIO", 1e6)  # so every query is answered

    def run_command(*options, status=0, **arrays):
        np.savez(tmp_path / "rows.npz", **arrays)
        assert main([str(tmp_path / "rows.npz"), *options]) == status
        return capsys.readouterr().out

    return run_command


def test_it_shows_the_shape_and_each_tools_times(run):
    printed = run("--k", "3", X=X)
    assert "rows.npz: 270 x 4 float32, k=3, euclidean, 30 queries" in printed
    for tool in (*available_backends(), "scikit-learn"):
        assert re.search(tool + FIGURES, printed)
    assert printed.count("agrees on all 30 queries") == len(available_backends())


@pytest.mark.parametrize("metric", METRIC_NAMES)
def test_every_metric_agrees_or_is_skipped_with_a_reason(run, metric):
    rows = (X > 0).astype(np.uint8) if re.search("hamming|jaccard", metric) else X[:, :2] / 4
    options = ["--p", "1.5"] if metric == "minkowski" else []
    printed = run("--metric", metric, *options, X=rows)
    has_metric = metric in command.PEER_METRICS
    verdict = "agrees on all 30" if has_metric else f"skipped, as it has no {metric} metric"
    assert f"scikit-learn {verdict}" in printed


def test_labels_are_scored_on_the_held_out_rows(run):
    labels = np.where(X[:, 0] > 0, "east", "west")
    printed = run(X=X + 100 * np.sign(X[:, :1]), y=labels)
    assert "Accuracy on 30 held-out rows: 1.0000" in printed
    assert re.search(r"R\^2 on 30 held-out rows: 0\.[89]", run(X=X, y=X[:, 0]))
    assert "Accuracy" not in run(X=X, y=labels, queries=X[:5])


def test_a_backend_with_other_neighbours_fails_the_run(run, monkeypatch):
    search = KNN.kneighbors

    def faulty(model, queries):
        distances, indices = search(model, queries)
        if model.backend == "numba":
            indices[0] = indices[0, ::-1]
        return distances, indices

    monkeypatch.setattr(KNN, "kneighbors", faulty)
    assert "DIFFERS in its neighbours for 1 of 30 queries" in run(X=X, status=1)


def test_a_peer_that_misses_neighbours_is_reported_and_does_not_fail_it(run, monkeypatch):
    search = NearestNeighbors.kneighbors

    def past_the_nearest(model, queries):
        return [each[:, 1:] for each in search(model, queries, model.n_neighbors + 1)]

    monkeypatch.setattr(NearestNeighbors, "kneighbors", past_the_nearest)
    assert "misses a nearer neighbour for 30 of 30" in run(X=X)


def test_a_peer_that_finds_nearer_neighbours_fails_it(run, monkeypatch):
    search = KNN.kneighbors

    def faulty(model, queries):
        if len(queries) == 1:
            return search(model, queries)
        return [each[:, 1:] for each in search(model, queries, model.k + 1)]

    monkeypatch.setattr(KNN, "kneighbors", faulty)
    assert "DIFFERS, with a nearer neighbour for 30 of 30" in run(X=X, status=1)


def test_the_card_is_compared_and_waited_for(emulated_cuda, run, monkeypatch):
    gpu = load_backend("cuda").gpu
    monkeypatch.setattr(gpu, "synchronize", mock.Mock(wraps=gpu.synchronize))
    printed = run(X=X[:100], y=X[:100, 0] > 0)
    assert re.search("cuda" + FIGURES, printed)
    assert printed.count("agrees on all 10 queries") == 3
    assert gpu.synchronize.called


def test_options_without_a_file_are_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--k", "3"])
    assert "need a FILE" in capsys.readouterr().err
