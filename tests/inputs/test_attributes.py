"""Attributes and bounds compare exactly, whatever holds them."""

import datetime as dt
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_accel import KNN
from knn_accel.inputs.times import ticks

pd, pl, pa = map(pytest.importorskip, ["pandas", "polars", "pyarrow"])

NUMBER_TYPES = ["i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8"]
EDGES = [0, 1, 127, 128, 255, 2**24 + 1, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, 0.1, 0.5]
EDGES += [-each for each in EDGES] + [np.inf, -np.inf, 1e300, 5e-324]
UNITS = ["Y", "W", "D", "h", "s", "us", "ns", "10ms"]
DAYS = np.array(["2024-03-30", "2024-03-31", "2024-04-01"], "M8[D]")


def fitted(values):
    return KNN(1, backend="numpy").fit(np.zeros((len(values), 1)), attributes={"a": values})


def admitted(model, low, high, queries=1):
    _, indices, offsets = model.radius_neighbors(
        np.zeros((queries, 1)), radius=0, between={"a": (low, high)}
    )
    return [each.tolist() for each in np.split(indices, offsets[1:-1])]


def edges_in(dtype):
    if dtype[0] == "f":
        with np.errstate(over="ignore"):
            return np.array([float(each) for each in EDGES]).astype(dtype)
    limits = np.iinfo(dtype)
    return np.array([n for n in EDGES if type(n) is int and limits.min <= n <= limits.max], dtype)


def check_exact(values, bounds, exact):
    """Each bound as a low and as a high, for each query and for all."""
    model, numbers = fitted(values), list(map(exact, values))
    above = [[i for i, n in enumerate(numbers) if n >= exact(bound)] for bound in bounds]
    below = [[i for i, n in enumerate(numbers) if n < exact(bound)] for bound in bounds]
    assert admitted(model, bounds, None, len(bounds)) == above
    assert admitted(model, None, bounds, len(bounds)) == below
    assert [admitted(model, None, bound)[0] for bound in bounds] == below
    assert [admitted(model, bound, None)[0] for bound in bounds] == above


def as_python(number):
    return number.item() if isinstance(number, np.generic) else number


@pytest.mark.parametrize("of_bounds", [*NUMBER_TYPES, "objects"])
@pytest.mark.parametrize("of_values", NUMBER_TYPES)
def test_numbers_of_any_two_types_compare_exactly(of_values, of_bounds):
    objects = [*EDGES, 10**400, -(10**400), Decimal("0.1"), Fraction(1, 3)]
    bounds = objects if of_bounds == "objects" else edges_in(of_bounds)
    check_exact(edges_in(of_values), bounds, as_python)


@given(
    units=st.tuples(st.sampled_from(UNITS), st.sampled_from(UNITS)),
    counts=st.lists(
        st.integers(-400, 400) | st.integers(-(10**11), 10**11), min_size=2, max_size=8
    ),
    kind=st.sampled_from("Mm"),
)
@settings(max_examples=100)
def test_times_of_any_two_units_compare_exactly(units, counts, kind):
    units = [unit.replace("Y", "W") if kind == "m" else unit for unit in units]
    values, bounds = (np.array(counts).astype(f"{kind}8[{unit}]") for unit in units)
    check_exact(values, bounds, ticks)


@pytest.mark.parametrize(
    "attributes",
    [
        {"a": DAYS},
        {"a": DAYS.tolist()},
        {"a": DAYS.astype(str)},
        {"a": pd.DatetimeIndex(DAYS)},
        pd.DataFrame({"a": DAYS, "b": [True, False, True]}),
        pl.DataFrame({"a": DAYS}),
        pa.table({"a": DAYS}),
    ],
)
@pytest.mark.parametrize(
    "high", ["2024-03-31T00:00:01", dt.date(2024, 4, 1), pd.Timestamp("2024-03-31 12:00"), DAYS[2]]
)
def test_dates_come_in_any_container(attributes, high):
    model = KNN(1).fit(np.zeros((3, 1)), attributes=attributes)
    assert admitted(model, None, high) == [[0, 1]]
    assert (model.lookup().attributes["a"] == DAYS).all()


@pytest.mark.parametrize("container", [pd.Series, pd.DatetimeIndex, list, pl.Series, pa.array])
def test_zoned_dates_are_instants_through_a_file_and_a_pickle(container, tmp_path):
    local = pd.DatetimeIndex(DAYS.astype("M8[us]")).tz_localize("Europe/Paris")
    fitted(container(pd.Series(local))).save(tmp_path / "model")
    model = pickle.loads(pickle.dumps(KNN.load(tmp_path / "model")))
    assert admitted(model, "2024-03-30T23:00+00:00", local[2].tz_convert("Asia/Tokyo")) == [[1]]
    assert model.lookup([2]).attributes["a"] == np.datetime64("2024-03-31T22:00")
    with pytest.raises(ValueError, match="dates with a time zone, but its range has dates without"):
        admitted(model, None, "2024-04-01")


def test_new_rows_may_have_another_dtype_or_unit_if_one_holds_all():
    model = fitted(np.int8([1, 5]))
    assert admitted(model, 2, None) == [[1]]
    model.partial_fit([[0]] * 1, attributes={"a": [1.5]})
    assert admitted(model, 1.25, None) == [[1, 2]]
    with pytest.raises(ValueError, match="No one dtype holds"):
        model.partial_fit([[0]], attributes={"a": [2**53 + 1]})
    model = fitted(np.repeat(DAYS, 9))
    assert admitted(model, DAYS[2], None) == [[*range(18, 27)]]
    model.partial_fit([[0]], attributes={"a": np.datetime64("2024-04-01T00:00:01")})
    assert admitted(model, DAYS[2], None) == [[*range(18, 28)]]


def test_the_model_keeps_its_own_copy():
    values = np.arange(3)
    model = fitted(values)
    values[:] = model.lookup().attributes["a"][:] = 9
    assert admitted(model, None, 2) == [[0, 1]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, None, 3], "missing value .* position 1"),
        (np.array([1, 2, np.nan]), "missing value .* position 2"),
        (pd.Series([1, pd.NA, 3], dtype="Int64"), "missing value"),
        (pd.to_datetime(["2024", None, "2025"]), "missing value"),
        (np.ma.array([1, 2, 3], mask=[1, 0, 0]), "missing value"),
        (["red", "green", "blue"], "numbers, dates or durations"),
        ([1, dt.date(2024, 1, 1), 3], "numbers, dates or durations"),
        ([dt.datetime(2024, 1, 1), *[dt.datetime.now(dt.UTC)] * 2], "with and without a time zone"),
        ([0.5, 2**53 + 1, 3], "No one dtype"),
        ([1, 2], r"one value or 3, but has shape \(2,\)"),
    ],
)
def test_a_bad_attribute_is_refused(values, message):
    with pytest.raises((ValueError, TypeError), match=f"{message}"):
        KNN(1).fit(np.zeros((3, 1)), attributes={"a": values})


@pytest.mark.parametrize(
    ("between", "message"),
    [
        (None, "between=None is not a filter"),
        ({}, "dict of ranges"),
        ({"b": (0, 1)}, "names 'b', but the model's attributes are 'a'"),
        ({"a": 5}, "must be a pair"),
        ({"a": (np.nan, None)}, "missing value"),
        ({"a": (None, [1, None])}, "missing value .* position 1"),
        ({"a": (None, [1, 2, 3])}, "one value or 2"),
        ({"a": (None, DAYS[0])}, "holds numbers, but its range has dates"),
    ],
)
def test_a_bad_range_is_refused(between, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitted([1, 2, 3]).kneighbors([[0], [0]], between=between)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [(None, "needs the attribute 'a'"), ({"a": [1], "b": [2]}, "cannot take the attribute 'b'")],
)
def test_new_rows_need_just_the_model_s_attributes(attributes, message):
    with pytest.raises(ValueError, match=message):
        fitted([1, 2, 3]).partial_fit([[0]], attributes=attributes)


def test_a_run_of_digits_is_a_compact_date_or_a_year_or_is_refused():
    model = fitted(np.array(["2019-06-01", "2020-06-01"], "M8[D]"))
    for high in ("20200101", "2020"):
        assert model.radius_neighbors([[0]], radius=9, between={"a": (None, high)})[1].tolist() == [
            0
        ]
    with pytest.raises(TypeError, match="numbers, dates or durations"):
        fitted(["10", "20"])


def test_what_numpy_would_wrap_or_round_is_refused():
    with pytest.raises(ValueError, match="too long"):
        admitted(fitted(np.array([1], "m8[D]")), None, dt.timedelta.max)
    if np.dtype(np.longdouble).itemsize > 8:
        with pytest.raises(TypeError, match="float64"):
            fitted(np.ones(2, np.longdouble))
