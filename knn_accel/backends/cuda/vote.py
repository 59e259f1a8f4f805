"""The launcher of vote.cu."""

from knn_accel.arrays import Array

from .gpu import Gpu
from .programs import VOTE


def fused_tally(gpu: Gpu, codes: Array, weights: Array | None, classes: int) -> Array:
    """`Backend.vote` in one kernel."""
    xp, (queries, k) = gpu.xp, codes.shape
    tallies = xp.zeros((queries, classes))
    if queries:
        weights = None if weights is None else xp.ascontiguousarray(weights)
        arguments = (xp.ascontiguousarray(codes), weights, tallies, queries, k, classes)
        gpu.launch_threads(VOTE, "vote", queries, *arguments)
    return tallies
