"""Kernel arguments. Each named tuple mirrors the struct of its name in the kernel sources."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from knn_accel.arrays import Array

# A dtype's kind and size, and its place in `enum Kind`. A bool is read as its byte.
KINDS = {name: i for i, name in enumerate(["f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4"])}
KINDS |= {"u8": 9, "i8": 10, "b1": KINDS["u1"]}
# Multiples of this fraction are the most evenly spread at every length.
GOLDEN_SECTION = (math.sqrt(5) - 1) / 2
# `struct Report`, which a device array holds as two uint64.
REPORT = np.dtype([("rdist", np.float64), ("index", np.int32), ("rechecks", np.uint32)])
OVERFLOWED, NO_POSITION = -2, 2**31 - 1


class DeviceTable(NamedTuple):
    values: Array
    units: Array | None
    repeats: Array | None
    kind: int
    points: int
    features: int
    point_bytes: int
    feature_bytes: int
    shuffle: int
    whole: int = 0


class Geometry(NamedTuple):
    p: float
    whole_power: int
    centre: Array | None = None
    scale: float = 1.0
    underflow: float = 0.0


class Filter(NamedTuple):
    barred: Array | None = None
    places: Array | None = None
    spans: Array | None = None
    terms: int = 0
    segment_rows: int = 0
    stride: int = 0
    max_rdists: Array | None = None


class DeviceLists(NamedTuple):
    rdists: Array
    indices: Array
    starts: Array | None = None
    stops: Array | None = None
    width: int = 0


class Neighbours(NamedTuple):
    values: Array
    weights: Array | None
    queries: int
    k: int
    weighted: int


class GridAxes(NamedTuple):
    ks: Array
    tops: Array
    k_count: int
    top_count: int


class Packed(NamedTuple):
    fragments: Array | None = None
    terms: Array | None = None
    sizes: Array | None = None
    points: int = 0
    steps: int = 0


class Shortlists(NamedTuple):
    entries: Array
    counts: Array
    limits: Array
    queries: int
    capacity: int
    copies: int


class Results(NamedTuple):
    rdists: Array
    indices: Array
    places: Array | None
    reports: Array
    k: int
    slots: int


def table_of(values: Array, *, shuffled: bool) -> DeviceTable:
    """Describe a device array, to be visited in a scattered order or in its own."""
    points, features = values.shape
    shuffle = max(1, round(points * GOLDEN_SECTION)) if shuffled else 1
    while math.gcd(shuffle, points) > 1:
        shuffle += 1
    kind = KINDS[f"{values.dtype.kind}{values.dtype.itemsize}"]
    point_bytes, feature_bytes = values.strides
    return DeviceTable(
        values, None, None, kind, points, features, point_bytes, feature_bytes, shuffle
    )


@functools.cache
def _layout(record: type) -> np.dtype:
    scalars = {int: np.int64, float: np.float64}
    fields = record.__annotations__.items()
    return np.dtype([(name, scalars.get(kind, np.uint64)) for name, kind in fields])


def by_value(record: Any) -> Array:
    """A record as CuPy passes a struct: a host array of one element, with arrays as addresses."""
    kind: type = type(record)
    layout = _layout(kind)
    fields = (
        field if layout[i] != np.uint64 else 0 if field is None else field.data.ptr
        for i, field in enumerate(record)
    )
    return np.array([tuple(fields)], layout)
