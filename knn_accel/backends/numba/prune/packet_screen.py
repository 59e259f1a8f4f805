"""Screening a *packet* of queries, one in each lane, so that choosing among rows takes no branch.

Rows come in *bundles* of eight. Each query keeps a short sorted list of its best bundles, by the
least score in each. A score is the portable screen's lower bound on a level (`portable.screen`),
and ε and `floor` are that screen's. Three things are added to its derivation:

- A, the query's squared norm, is a float32 sum here, which errs by under (d + 2)u < ε/3 of itself.
  The offset (1 − 2ε)A − floor allows for that, and for its own rounding and addition.
- A bundle's number replaces the low NUMBER_BITS bits of its score. That and the last addition move
  a positive score by under 2^(NUMBER_BITS − 23) + u of itself, which SCORE_SHARE takes off. A
  negative score bounds every level.
- A *cell* of bundles, or a *district* of cells, is skipped if its box is beyond the list's last
  score. Let g be the gap between a query and a row, both rounded to float32. Their level is at
  least (g − u(‖a‖ + ‖b‖))², and ‖b‖ is at most about ‖a‖ + g, so it is at least g²(1 − 5u) − 3uA.
  The box's computed squared gap is at most g²(1 + (d + 3)u). So (1 − ε) of that, less εA + floor,
  is below the level of every row in the box.

Every row outside a query's listed bundles therefore has a level of at least its last score.
"""

import math

from knn_accel.metrics import PARTIAL_SUMS

from ..jit.simd import F32, F64, I32, I64, Code, Pointer, Value, Variable

BUNDLE_ROWS, CELL_BUNDLES, DISTRICT_CELLS = 8, 4, 8
CELL_ROWS = BUNDLE_ROWS * CELL_BUNDLES
NUMBER_BITS = 11
MAX_BUNDLES = 1 << NUMBER_BITS
SCORE_SHARE = 1 - 2.0 ** (NUMBER_BITS - 22)


def fill_packet(
    code: Code,
    lanes: int,
    points: Value,
    width: Value,
    chosen: Value,
    count: Value,
    centre: Value,
    scale: Value,
    packet: Value,
) -> None:
    """Routine: frame `count` chosen points into a packet. Spare lanes repeat the last."""
    by_lane = code.array(F32, lanes * PARTIAL_SUMS)
    by_feature = [lane * PARTIAL_SUMS + j for j in range(PARTIAL_SUMS) for lane in range(lanes)]
    with code.loop(width, PARTIAL_SUMS) as j:
        middle = (centre.pointer(F64) + j).load(PARTIAL_SUMS)
        with code.loop(code.constant(lanes)) as lane:
            number = (chosen.pointer(I64) + lane.min(count - 1)).load()
            values = (points.pointer(F64) + number * width + j).load(PARTIAL_SUMS)
            framed = ((values - middle) * scale.view(F64)).convert("fptrunc", F32)
            (by_lane + lane * PARTIAL_SUMS).store(framed)
        (packet.pointer(F32) + j * lanes).store(by_lane.load(len(by_feature)).pick(by_feature))


def _box_gap(code: Code, lanes: int, queries: Pointer, box: Pointer, features: Value) -> Value:
    """Each query's squared distance from a box, which is [feature][lowest, highest]."""
    total = Variable(code.constant(0.0, F32, lanes))
    with code.loop(features) as j:
        own = (queries + j * lanes).load(lanes)
        gap = own.max((box + j * 2).load()).min((box + j * 2 + 1).load()) - own
        total.value = gap.times_plus(gap, total.value)
    return total.value


def _least_score(
    code: Code, lanes: int, queries: Pointer, bundle: Pointer, features: Value
) -> Value:
    """`bundle` is [feature][row], of −2 times the rows, and then their (1 − ε)B."""
    bases = bundle + features * BUNDLE_ROWS
    sums = [Variable((bases + row).load().splat(lanes)) for row in range(BUNDLE_ROWS)]
    with code.loop(features.max(1)) as j:  # LLVM would set up the sums twice, in case it is 0
        own = (queries + j * lanes).load(lanes)
        for row, total in enumerate(sums):
            total.value = own.times_plus((bundle + j * BUNDLE_ROWS + row).load(), total.value)
    scores = [total.value for total in sums]
    while len(scores) > 1:
        scores = list(map(Value.min, scores[::2], scores[1::2]))
    return scores[0]


def _insert(code: Code, lanes: int, best: Pointer, length: Value, entry: Value) -> None:
    """Put an entry in each lane's sorted list, [place][lane], whose last entry drops out.

    Scores are compared by their bits, which orders all but the negative ones among themselves.
    """
    carried = Variable(entry)
    with code.loop(length) as place:
        slot = best.to(I32) + place * lanes
        held = slot.load(lanes)
        slot.store(held.math("smin", carried.value))
        carried.value = held.math("smax", carried.value)


def screen_packet(
    code: Code,
    lanes: int,
    packet: Value,
    features: Value,
    bundles: Value,
    cell_boxes: Value,
    district_boxes: Value,
    cells: Value,
    slots: Value,
    home: Value,
    slack: Value,
    floor: Value,
    length: Value,
    lists: Value,
    norms: Value,
) -> Value:
    """Routine: fill `lists` and `norms` for a packet, [feature][lane]. Return the cells screened.

    Cells are taken outward from `home`, among `slots`, a power of two that is at least their count.
    """
    queries, best = packet.pointer(F32), lists.pointer(F32)
    epsilon, least = (each.view(F64).convert("fptrunc", F32) for each in (slack, floor))
    squares = Variable(code.constant(0.0, F32, lanes))
    with code.loop(features) as j:
        own = (queries + j * lanes).load(lanes)
        squares.value = own.times_plus(own, squares.value)
    norms.pointer(F32).store(squares.value)
    offset = squares.value * (epsilon * -2.0 + 1.0) - least
    box_margin = squares.value * epsilon + least
    with code.loop(length) as place:
        (best + place * lanes).store(code.constant(math.inf, F32, lanes))
    last = best + (length - 1) * lanes

    def is_near(boxes: Value, number: Value) -> Value:
        box = boxes.pointer(F32) + number * features * 2
        lower = _box_gap(code, lanes, queries, box, features) * (epsilon * -1.0 + 1.0) - box_margin
        return (lower <= last.load(lanes)).bits().differs(0)

    def screen_cell(cell: Value) -> None:
        with code.loop((cell + 1) * CELL_BUNDLES, start=cell * CELL_BUNDLES) as number:
            bundle = bundles.pointer(F32) + number * (features + 1) * BUNDLE_ROWS
            score = _least_score(code, lanes, queries, bundle, features) + offset
            entry = score.view(I32, lanes) & -MAX_BUNDLES | number.convert("trunc", I32)
            _insert(code, lanes, best, length, entry)

    screened = Variable(code.constant(0))
    with code.loop(slots, DISTRICT_CELLS) as first:
        start = (first ^ home) & -DISTRICT_CELLS
        with (
            code.when(start < cells),
            code.when(is_near(district_boxes, start / DISTRICT_CELLS)),
            code.loop(first + DISTRICT_CELLS, start=first) as step,
            code.when((step ^ home) < cells),
            code.when(is_near(cell_boxes, step ^ home)),
        ):
            screen_cell(step ^ home)
            screened.value += 1
    return screened.value
