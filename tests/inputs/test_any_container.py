"""The same values give the same result, or the same refusal, in whatever container holds them."""

import warnings

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from knn_accel import KNN
from knn_accel.neighbors import KNeighborsClassifier, KNeighborsRegressor

pd, pl, pa, dd, xr = map(
    pytest.importorskip, ["pandas", "polars", "pyarrow", "dask.dataframe", "xarray"]
)
ROWS, NAMES = 6, ["a", "b", "c"]
# What an error must say, whichever container it is about.
CAUSES = ["same order", "missing label", "masked value", "NaN"]


def dictionary(values):
    """As Parquet gives a categorical."""
    array = pa.array(values).dictionary_encode()
    return pa.chunked_array([array[:2], array[2:]])


def masked(values):
    filler = next(value for value in values if value is not None)
    filled = [filler if value is None else value for value in values]
    return np.ma.array(filled, mask=[value is None for value in values])


def each(convert, columns):
    return {name: convert(values) for name, values in columns.items()}


def rows_of(columns):
    return [list(row) for row in zip(*columns.values(), strict=True)]


def array_of(columns):
    return np.array(rows_of(columns), float)


FRAMES = {
    "pandas": pd.DataFrame,
    "pandas nullable": lambda columns: pd.DataFrame(each(pd.array, columns)),
    "pandas categorical": lambda columns: pd.DataFrame(each(pd.Categorical, columns)),
    "pandas over Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas over dictionaries": lambda columns: pa.table(each(dictionary, columns)).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": pl.DataFrame,
    "Arrow table": pa.table,
    "Arrow dictionaries": lambda columns: pa.table(each(dictionary, columns)),
    "Arrow batch": pa.record_batch,
    "Dask": lambda columns: dd.from_pandas(pd.DataFrame(columns), npartitions=2),
}
UNNAMED = {
    "array": array_of,
    "lists": rows_of,
    "objects": lambda columns: np.array(rows_of(columns), object),
    "masked": lambda columns: np.ma.column_stack(list(map(masked, columns.values()))),
    "masked rows": lambda columns: list(np.ma.column_stack(list(map(masked, columns.values())))),
    "xarray": lambda columns: xr.DataArray(array_of(columns)),
    "pandas vectors": lambda columns: pd.Series(rows_of(columns)),
    "polars vectors": lambda columns: pl.Series(rows_of(columns), dtype=pl.List(pl.Float64)),
    "Arrow vectors": lambda columns: pa.array(rows_of(columns)),
    "Arrow tensors": lambda columns: pa.FixedShapeTensorArray.from_numpy_ndarray(array_of(columns)),
}
SEQUENCES = {
    "list": list,
    "tuple": tuple,
    "objects": lambda values: np.array(values, object),
    "masked": masked,
    "pandas": pd.Series,
    "pandas nullable": pd.array,
    "pandas categorical": lambda values: pd.Series(values, dtype="category"),
    "pandas over a dictionary": lambda values: pd.Series(
        pd.arrays.ArrowExtensionArray(dictionary(values))
    ),
    "polars": pl.Series,
    "polars from a dictionary": lambda values: pl.from_arrow(dictionary(values)),
    "Arrow": pa.array,
    "Arrow chunks": lambda values: pa.chunked_array([values]),
    "Arrow dictionary": dictionary,
}

integers = st.lists(st.integers(-3, 3), min_size=ROWS, max_size=ROWS)
halves = integers.map(lambda values: [value / 2 for value in values])
words = integers.map(lambda values: [f"label {value}" for value in values])
tables = st.fixed_dictionaries(dict(zip(NAMES, [integers, halves, integers], strict=True)))
null_rows = st.none() | st.integers(0, ROWS - 1)
TABLE = {"a": [0, 1, 2, 3, 3, 0], "b": [0.5, 0, 1, 0, 1, 1.5], "c": [3, 1, 2, 0, 0, 1]}


def with_null(values, row):
    return [None if number == row else value for number, value in enumerate(values)]


def outcome(call, *arguments):
    """The result as lists, or the cause that the error names."""
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            return [np.asarray(result).tolist() for result in call(*arguments)]
    except ValueError as error:
        cause = next((cause for cause in CAUSES if cause in str(error)), str(error))
        return "NaN" if cause == "masked value" else cause


@pytest.mark.parametrize("model", [KNN(2, backend="numpy"), KNeighborsClassifier(2)], ids=type)
@settings(max_examples=5)
@given(tables, tables, st.permutations(NAMES), null_rows, st.booleans())
@example(TABLE, TABLE, ["a", "b", "c"], None, False)
@example(TABLE, TABLE, ["b", "a", "c"], None, False)
@example(TABLE, TABLE, ["a", "b", "c"], 4, False)
@example(TABLE, TABLE, ["a", "b", "c"], 4, True)
def test_a_table_is_the_same_in_every_container(model, rows, queries, order, null, null_in_rows):
    def search(hold, rows, queries):
        return model.fit(hold(rows), np.arange(ROWS)).kneighbors(hold(queries))

    rows, queries = ({name: table[name] for name in NAMES} for table in (rows, queries))
    expected = outcome(search, array_of, rows, queries)
    if null is not None:
        spoiled = rows if null_in_rows else queries
        spoiled[order[0]] = with_null(spoiled[order[0]], null)
        expected = "NaN"
    for name, hold in UNNAMED.items():
        assert outcome(search, hold, rows, queries) == expected, name
    if null is None and order != NAMES:  # with two faults, either might be named
        queries, expected = {name: queries[name] for name in order}, "same order"
    for name, hold in FRAMES.items():
        assert outcome(search, hold, rows, queries) == expected, name


def as_classes(labels):
    model = KNN(1).fit(np.eye(ROWS), labels)
    return model.classes_, model.predict(np.eye(ROWS))


def as_truth(labels, clean):
    return [KNeighborsClassifier(1).fit(np.eye(ROWS), clean).score(np.eye(ROWS), labels)]


def as_groups(labels, clean):
    model = KNN(1).fit(np.eye(ROWS), groups=clean).partial_fit(np.eye(ROWS), groups=labels)
    return model.radius_neighbors(np.eye(ROWS), radius=2, within=clean)


def as_filter(labels, clean):
    model = KNN(1).fit(np.eye(ROWS), groups=clean)
    return model.radius_neighbors(np.eye(ROWS), radius=2, within=labels)


@pytest.mark.parametrize(
    "use",
    [lambda labels, _: as_classes(labels), as_truth, as_groups, as_filter],
    ids=["classes", "truth", "groups", "filter"],
)
@settings(max_examples=6)
@given(integers | words, null_rows)
@example(list("abcabc"), 1)
@example([1, 2, 3, 1, 2, 3], 4)
def test_labels_are_the_same_in_every_container(use, labels, null):
    expected = outcome(use, np.array(labels), labels) if null is None else "missing label"
    for name, hold in SEQUENCES.items():
        assert outcome(use, hold(with_null(labels, null)), labels) == expected, name


MODEL = KNN(1).fit(np.eye(ROWS), np.arange(ROWS))
NUMBER_ARGUMENTS = {
    "indices": MODEL.get_rows,
    "radius": lambda radii: MODEL.radius_neighbors(radius=radii, count_only=True),
    "score weights": lambda weights: MODEL.score(np.eye(ROWS), [0, 1, 2, 0, 0, 0], weights),
    "sweep weights": lambda weights: MODEL.sweep(sample_weight=weights).best_score,
    "targets": lambda targets: KNeighborsRegressor(2).fit(np.eye(ROWS), targets).predict(None),
}


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.parametrize("argument", NUMBER_ARGUMENTS)
def test_a_null_among_numbers_is_refused_in_every_container(argument, name):
    use, hold, numbers = NUMBER_ARGUMENTS[argument], SEQUENCES[name], [1, 2, 3, 1, 2, 5]
    assert np.array_equal(use(hold(numbers)), use(np.array(numbers)))
    with pytest.raises((TypeError, ValueError), match=r"indices|radius|sample_weight|y has"):
        use(hold(with_null(numbers, 1)))


def test_a_null_in_an_encoded_mask_is_refused():
    with pytest.raises(TypeError, match="nothing missing"):
        MODEL.kneighbors(where=dictionary([True, None, True, True, False, True]))
