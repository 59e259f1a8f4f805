"""The launchers of reductions.cu. Each is the `Backend` method of its name."""

from collections.abc import Sequence

import numpy as np

from knn_accel.arrays import Array

from ..protocol import Ballots
from .gpu import Gpu
from .programs import REDUCTIONS
from .records import GridAxes, Neighbours


def _launch(
    gpu: Gpu, name: str, threads: int, values: Array, weights: Array | None, *rest: object
) -> None:
    if not threads:
        return
    weights = None if weights is None else gpu.xp.ascontiguousarray(weights)
    weighted = 0 if weights is None else weights.shape[1]
    queries, k = values.shape
    neighbours = Neighbours(gpu.xp.ascontiguousarray(values), weights, queries, k, weighted)
    gpu.launch_threads(REDUCTIONS, name, threads, neighbours, *rest)


def _axes(gpu: Gpu, ks: Sequence[int], tops: Sequence[int]) -> GridAxes:
    both = gpu.xp.asarray(np.array([*ks, *tops], np.int64))
    return GridAxes(both, both[len(ks) :], len(ks), len(tops))


def vote(gpu: Gpu, ballots: Ballots) -> Array:
    codes, weights, classes = ballots
    tallies = gpu.xp.zeros((len(codes), classes))
    _launch(gpu, "vote", len(codes), codes, weights, tallies, classes)
    return tallies


def elect(gpu: Gpu, ballots: Ballots) -> Array:
    codes, weights, _ = ballots
    winners = gpu.xp.empty(len(codes), np.int64)
    _launch(gpu, "elect", len(codes), codes, weights, winners)
    return winners


def placings(
    gpu: Gpu, ballots: Ballots, truth: Array, ks: Sequence[int], tops: Sequence[int]
) -> Array:
    xp, (codes, weights, classes) = gpu.xp, ballots
    tallies, rivals = xp.zeros((len(codes), classes)), xp.empty(codes.shape, np.int64)
    marks = xp.empty((len(codes), len(ks) * len(tops)), bool)
    axes = _axes(gpu, ks, [min(top, classes) for top in tops])
    _launch(
        gpu, "placings", len(codes), codes, weights, truth, axes, tallies, classes, rivals, marks
    )
    return marks


def means(
    gpu: Gpu, indices: Array, targets: Array, weights: Array | None, ks: tuple[int, ...]
) -> Array:
    outputs = targets[:1].size
    results = gpu.xp.empty((len(indices), len(ks), outputs))
    arguments = (gpu.xp.ascontiguousarray(targets), outputs, _axes(gpu, ks, [1]), results)
    _launch(gpu, "means", len(indices) * outputs, indices, weights, *arguments)
    return results
