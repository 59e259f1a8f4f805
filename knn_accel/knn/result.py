"""What `search` returns."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..arrays import Array
from ..core.devices import (
    device_of,
    from_tensor,
    is_portable,
    is_tensor,
    namespace_of,
    on_device_of,
    to_host,
)
from ..core.lists import NO_ROW, Lists
from ..errors import import_optional
from ..estimator import Search
from ..forking import cached_property
from ..index.columns import Column
from ..index.dispatch import load_backend
from ..index.gather import placed_like
from ..index.reducing import ABSENT, Listing, Reduction, reduce_nearest
from ..index.segments import Segments
from .lookup import attributes_of, values_at

Predicting = Callable[..., Reduction]
"""Takes `shares` and `outlier_label`."""
# The `repr` shows this many queries, and this many neighbours of each.
SHOWN = 3


def _none_of(array: Any) -> Any:
    """An empty array of the same kind and device, which keeps no queries alive."""
    if is_tensor(array):
        return array.new_empty(0)
    with on_device_of(array):
        return namespace_of(array).empty(0)


class SearchResult:
    """Each query's neighbours, and all that follows from them, as the model was at the search.

    Each part is worked out when it is first asked for. Arrays are of the kind that the queries
    were, but strings, dates and masked arrays are NumPy's. Where no row takes a place, `distances`
    has infinity, `indices` has −1, and the others are masked, as in `lookup`.

    Attributes
    ----------
    distances, indices : arrays of shape (queries, k)
    ids, labels, groups : arrays of shape (queries, k), or None if the model lacks them
    attributes : dict of such arrays
    """

    def __init__(self, search: Search, y_column: str, predicting: Predicting) -> None:
        if search.request.queries.is_lazy:
            raise TypeError(
                "search holds its results in memory, so it takes no Dask array of queries. Call "
                "kneighbors or predict, which stay lazy, or search X.compute()."
            )
        self._index, self._y_column, self._predicting = search.target, y_column, predicting
        is_local = isinstance(self._index.table, Segments)
        like = search.output_like
        self._like = _none_of(like) if is_tensor(like) or device_of(like) is not None else None
        found = search.run(Listing(is_public=False))
        self._lists = Lists(*(from_tensor(each) if is_tensor(each) else each for each in found))
        self._backend = self._index.backend_name(search.settings) if is_local else "numpy"

    def _given(self, values: Array | None) -> Any:
        if values is None or np.ma.isMaskedArray(values) or not is_portable(values.dtype):
            return values
        return placed_like((values,), self._like)[0]

    @cached_property
    def _host_indices(self) -> Array:
        return to_host(self._lists.indices)

    def _values(self, column: Column | None) -> Any:
        return self._given(values_at(column, self._host_indices))

    def _reduced(self, reduction: Reduction) -> tuple[Any, ...]:
        longest = max(1, self._index.table.count)  # as the model's own reductions see the lists
        distances, indices = (each[:, :longest] for each in self._lists.arrays)
        with on_device_of(indices):
            lists = Lists(
                distances, namespace_of(indices).where(indices == ABSENT, NO_ROW, indices)
            )
        return reduce_nearest(reduction, lists, load_backend(self._backend), like=self._like)

    @cached_property
    def distances(self) -> Any:
        with on_device_of(self._lists.rdists):
            return self._given(self._lists.rdists.copy())

    @cached_property
    def indices(self) -> Any:
        width = self._lists.indices.shape[1]
        return self._reduced(Listing(False, width=width, public=self._index.public))[0]

    @cached_property
    def ids(self) -> Any:
        return self._values(self._index.columns.get("ids"))

    @cached_property
    def labels(self) -> Any:
        return self._values(self._index.columns.get(self._y_column))

    @cached_property
    def groups(self) -> Any:
        return self._values(self._index.columns.get("groups"))

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return {name: self._values(each) for name, each in attributes_of(self._index).items()}

    def predict(self, *, outlier_label: Any = None) -> Any:
        """What the model's `predict` gives for these neighbours."""
        return self._reduced(self._predicting(shares=False, outlier_label=outlier_label))[0]

    def predict_proba(self) -> Any:
        """What a classifier's `predict_proba` gives for these neighbours."""
        return self._reduced(self._predicting(shares=True, outlier_label=None))[0]

    def to_frame(self) -> Any:
        """A pandas DataFrame with a row for each neighbour.

        Its columns are query, rank (from 0), index and distance; then id, label and group, if the
        model has them; and then its attributes. Several targets are label_0, label_1 and so on.
        """
        pandas = import_optional("pandas", "pip install pandas")
        present = self._host_indices != ABSENT
        found, (queries, ranks) = self._host_indices[present], present.nonzero()
        table = {"query": queries, "rank": ranks, "index": self._index.to_public(found)}
        table["distance"] = to_host(self._lists.rdists)[present]
        for title, name in (("id", "ids"), ("label", self._y_column), ("group", "groups")):
            if (values := values_at(self._index.columns.get(name), found)) is None:
                continue
            if values.ndim == 1:
                table[title] = values
            else:
                table |= {f"{title}_{number}": each for number, each in enumerate(values.T)}
        for name, column in attributes_of(self._index).items():
            while name in table:
                name = f"attribute_{name}"
            values = column.at(found)
            table[name] = pandas.to_datetime(values, utc=True) if column.is_zoned else values
        return pandas.DataFrame(table)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A SearchResult refers to the whole model, with rows that its filter barred, so it "
            "cannot be pickled. Keep its to_frame(), or the arrays that you need."
        )

    def __len__(self) -> int:
        return len(self._lists.indices)

    def __repr__(self) -> str:
        count, k = self._lists.indices.shape
        lines = [f"SearchResult of {count:,} queries, with up to {k:,} neighbours each"]
        distances, indices = (to_host(each[:SHOWN, : SHOWN + 1]) for each in self._lists.arrays)
        ids = self._index.columns.get("ids")
        for query, (line, rows) in enumerate(zip(distances, indices, strict=True)):
            rows = rows[rows != ABSENT]
            names = (ids.at(rows) if ids else self._index.to_public(rows)).tolist()
            cells = [f"{name!r} at {far:.4g}" for name, far in zip(names, line, strict=False)]
            shown = ", ".join(cells[:SHOWN] + ["..."] * (len(cells) > SHOWN))
            lines.append(f"  {query}: {shown or 'none'}")
        return "\n".join(lines + ["  ..."] * (count > SHOWN))
