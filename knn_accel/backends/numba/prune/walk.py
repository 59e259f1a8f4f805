"""Walking a tree of boxes: the exact formula, with a lane for each row of a leaf or box of a node.

A box's *floor* is the formula applied to its point nearest the query. Every step of the formula is
monotonic, so no row in the box is nearer, and no error bound is needed. There are two exceptions.
Under cosine, a row that shares no column with the query is at 1 wherever its box is, so floors stop
at 1. And `pow` is slow, so a fractional power uses `rough_power`, less its error: rows then have
floors too, and are rechecked.
"""

import math
import sys
from collections.abc import Callable
from typing import NamedTuple

from knn_accel.metrics import PARTIAL_SUMS, Metric, Primitive

from ..exact.distance import combine, finish, settle_orthogonal, share_column, term
from ..jit.simd import F32, F64, I32, I64, Code, Pointer, Value, Variable
from ..screen.powers import LOG_ERROR, rough_power
from .packet_screen import BUNDLE_ROWS

LEAF_ROWS, CHILDREN = 16, 8
# Where a walk has got to. Height 0 holds the leaves, and the greatest holds only the root.
HEIGHT, PARENT, LEAF, STEPS_LEFT = range(STATE_FIELDS := 4)
# For each height: where its nodes' boxes begin, in sets of CHILDREN, and how many nodes it has.
FIRST_SET, NODES = range(TIER_FIELDS := 2)


class WalkVariant(NamedTuple):
    metric: Metric
    single: bool
    """Whether values are stored as float32."""
    sums: int
    """The partial sums in use, which is fewer than eight only with fewer features."""


def is_rough(metric: Metric) -> bool:
    return metric.primitive is Primitive.POWERS and not metric.whole_power


def _total(
    code: Code, variant: WalkVariant, point: Pointer, features: Value, other: Callable[..., Value]
) -> Value:
    """The combined terms, in the contract's order. `other(j, x)` is feature j of the other side."""
    metric, join = variant.metric, combine(variant.metric)

    def term_at(j: Value) -> Value:
        values = other(j, own := (point + j).load())
        if is_rough(metric):
            return rough_power(abs(values - own), metric.p)
        return term(metric, values.like(own), values)

    def joined(sums: range) -> Value:
        if len(sums) > 1:
            half = 1 << (len(sums) - 1).bit_length() - 1
            return join(joined(sums[:half]), joined(sums[half:]))
        partial = Variable(term_at(code.constant(sums[0])))
        if variant.sums == PARTIAL_SUMS:
            with code.loop(features, PARTIAL_SUMS, code.constant(sums[0] + PARTIAL_SUMS)) as j:
                partial.value = join(partial.value, term_at(j))
        return partial.value

    total = joined(range(variant.sums))
    if is_rough(metric):
        underflow = features.convert("sitofp", F64) * 2.0 ** (-1016 * min(metric.p, 1))
        return total.min(sys.float_info.max) * 2.0 ** (-LOG_ERROR * (metric.p + 2)) - underflow
    return total


def _rdists(
    code: Code, variant: WalkVariant, point: Pointer, features: Value, other: Callable[..., Value]
) -> Value:
    def is_shared(j: Value) -> Value:
        values = other(j, own := (point + j).load())
        return share_column(values.like(own), values)

    rdists = finish(variant.metric, _total(code, variant, point, features, other))
    if variant.metric.unit_rows:
        return settle_orthogonal(code, rdists, features, is_shared)
    return rdists


def _load(variant: WalkVariant, address: Value, offset: Value, lanes: int) -> Value:
    if variant.single:
        return (address.pointer(F32) + offset).load(lanes).convert("fpext", F64)
    return (address.pointer(F64) + offset).load(lanes)


def _floors(
    code: Code, variant: WalkVariant, point: Pointer, features: Value, boxes: Value, number: Value
) -> Value:
    def nearest(j: Value, own: Value) -> Value:
        first = (number * features + j) * (2 * CHILDREN)
        low, high = (_load(variant, boxes, first + side, CHILDREN) for side in (0, CHILDREN))
        return low.max(own).min(high)

    total = _total(code, variant, point, features, nearest)
    return (total * 0.5).min(1.0) if variant.metric.unit_rows else total


def walk(
    code: Code,
    variant: WalkVariant,
    query: Value,
    worst: Value,
    features: Value,
    rows: Value,
    leaves: Value,
    boxes: Value,
    tiers: Value,
    top: Value,
    extents: Value,
    barred_start: Value,
    barred_length: Value,
    places: Value,
    state: Value,
    floors: Value,
    rdists: Value,
) -> Value:
    """Routine: go on, lowest floor first, to a leaf with rows that may be within `worst`.

    Return a bit for each of those, or 0 at the end. `floors` has the unvisited children's at each
    height, and infinity for the others.

    Under a filter, `barred_length` of the segment's `places` are ineligible, from `barred_start` on
    and round the end. A node is skipped if its `extents`, its first and last place, lie in those.
    """
    point, fields = query.pointer(F64), state.pointer(I64)
    height, parent, leaf, left = (Variable((fields + f).load()) for f in range(STATE_FIELDS))
    limit, found = worst.view(F64).min(sys.float_info.max), Variable(code.constant(0))
    children = code.lane_numbers(CHILDREN)

    def enter_leaf(node: Value) -> None:
        def value(j: Value, own: Value) -> Value:
            return _load(variant, leaves, (node * features + j) * LEAF_ROWS, LEAF_ROWS)

        values = _rdists(code, variant, point, features, value)
        rdists.pointer(F64).store(values)
        present = (code.constant(1) << (rows - node * LEAF_ROWS).min(LEAF_ROWS)) - 1
        leaf.value, found.value = node, (values <= limit).bits() & present

    def enter_node(node: Value) -> None:
        height.value, parent.value = height.value - 1, node
        tier = tiers.pointer(I64) + height.value * TIER_FIELDS
        number = (tier + FIRST_SET).load() + node
        values = _floors(code, variant, point, features, boxes, number)
        values = values.where(children < (tier + NODES).load() - node * CHILDREN, math.inf)
        place = floors.pointer(F64) + height.value * CHILDREN
        place.store(values)
        with code.when(barred_length > 0):
            ends = (extents.pointer(I32) + number * (2 * CHILDREN)).load_all(2, CHILDREN)
            first, last = (each.convert("sext", I64) for each in ends)
            steps = last - barred_start
            steps = (steps + places).where(first < barred_start, steps)
            place.store(values.like(math.inf).where(steps < barred_length, values))

    with code.repeat(lambda: found.value.equals(0) & (height.value <= top) & (left.value > 0)):
        place = floors.pointer(F64) + height.value * CHILDREN
        waiting = place.load(CHILDREN)
        least = waiting.fold(Value.min)
        with code.either(least <= limit) as (down, up):
            with down:
                child = waiting.equals(least).bits().lowest_bit()
                place.store(waiting.where(children.differs(child), math.inf))
                left.value -= 1
                node = parent.value * CHILDREN + child
                with code.either(height.value.equals(0)) as (at_leaf, above):
                    with at_leaf:
                        enter_leaf(node)
                    with above:
                        enter_node(node)
            with up:
                height.value, parent.value = height.value + 1, parent.value / CHILDREN
    for field, variable in enumerate((height, parent, leaf, left)):
        (fields + field).store(variable.value)
    return found.value


def measure_bundle(
    code: Code,
    variant: WalkVariant,
    query: Value,
    worst: Value,
    features: Value,
    bundles: Value,
    number: Value,
    rdists: Value,
) -> Value:
    """Routine: the rdists of one of some bundles, and a bit for each that is within `worst`."""

    def value(j: Value, own: Value) -> Value:
        return _load(variant, bundles, (number * features + j) * BUNDLE_ROWS, BUNDLE_ROWS)

    values = _rdists(code, variant, query.pointer(F64), features, value)
    rdists.pointer(F64).store(values)
    return (values <= worst.view(F64)).bits()
