"""The launchers of lists.cu, which keep finished lists on the card."""

from collections.abc import Sequence

import numpy as np

from knn_accel.arrays import Array
from knn_accel.core.lists import Lists

from .gpu import PLAIN_THREADS, Gpu
from .programs import LISTS
from .records import DeviceLists


def described(gpu: Gpu, lists: Lists) -> DeviceLists:
    if lists.counts is None:
        return DeviceLists(lists.rdists, lists.indices, width=lists.rdists.shape[1])
    offsets = gpu.xp.asarray(lists.offsets())
    return DeviceLists(*lists.arrays, offsets, offsets[1:])


def allocate_by_radius(gpu: Gpu, counts: Array) -> Lists:
    total = int(counts.sum())
    return Lists(gpu.xp.empty(total, np.float64), gpu.xp.empty(total, np.int64), counts)


def copy_lists(gpu: Gpu, source: DeviceLists, target: DeviceLists, queries: int) -> None:
    gpu.launch(LISTS, "copy_lists", (queries,), PLAIN_THREADS, source, target)


def joined(gpu: Gpu, counts: Array, pieces: Sequence[tuple[Array, Lists]]) -> Lists:
    """Lists by radius, from pieces that each have those of some queries."""
    if len(pieces) == 1:  # the queries rise, and any others have found nothing
        return pieces[0][1]._replace(counts=counts)
    lists = allocate_by_radius(gpu, counts)
    offsets = lists.offsets()
    for owners, piece in pieces:
        starts = offsets[owners]
        ends = map(gpu.xp.asarray, (starts, starts + piece.lengths))
        copy_lists(gpu, described(gpu, piece), DeviceLists(*lists.arrays, *ends), len(owners))
    return lists


def merged(gpu: Gpu, first: Lists, second: Lists) -> Lists:
    """`Backend.merged`, for lists that are both on the card."""
    if first.counts is None:
        lists = Lists.allocate(gpu.xp, *first.rdists.shape)
    else:
        lists = allocate_by_radius(gpu, first.counts + second.lengths)
    arguments = (described(gpu, each) for each in (first, second, lists))
    gpu.launch(LISTS, "merge_lists", (len(lists.lengths),), PLAIN_THREADS, *arguments)
    return lists


def renumber(gpu: Gpu, lists: Lists, indices: Array | range) -> None:
    """Turn each position into its entry of `indices`, in place."""
    table, first = (
        (None, indices.start) if isinstance(indices, range) else (gpu.resident(indices), 0)
    )
    if count := lists.indices.size:
        gpu.launch_threads(LISTS, "renumber", count, lists.indices, count, table, first)
