"""The arguments of a query that say which rows it may find, checked and put in its request."""

import enum
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.filters import RowFilter
from ..core.request import Request
from ..estimator import Search
from ..index.index import Index
from ..index.label_columns import GroupColumn
from ..inputs.arrow import for_numpy


class _Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<no filter>"


UNSET = _Unset.UNSET
"""The default of a filter. None is refused, as it is what a failed look-up of a tenant gives."""


class Scope(NamedTuple):
    """As the user gave them."""

    where: Any = UNSET
    within: Any = UNSET
    outside: Any = UNSET
    radius: Any = None
    allow_fewer: bool = False

    def applied_to(self, search: Search) -> Search:
        if self.where is not UNSET or self.within is not UNSET or self.outside is not UNSET:
            search = search.changed(row_filter=self._filter(search.request, search.target))
        if self.radius is not None:
            search = search.by_radius(self.radius)
        return search.changed(allow_fewer=True) if self.allow_fewer else search

    def _filter(self, request: Request, index: Index) -> RowFilter:
        for name in ("where", "within", "outside"):
            if getattr(self, name) is None:
                raise ValueError(
                    f"{name}=None is not a filter. To search every row, leave the keyword out."
                )
        where = None if self.where is UNSET else _mask(self.where, index.table.next_index)
        if self.within is UNSET and self.outside is UNSET:
            return RowFilter(where)
        if self.within is not UNSET and self.outside is not UNSET:
            raise ValueError("Give within or outside, not both.")
        inside = self.outside is UNSET
        name, given = ("within", self.within) if inside else ("outside", self.outside)
        groups = index.column("groups", GroupColumn)
        if groups is None:
            raise ValueError(f"{name} needs groups. Call fit(X, y, groups=...).")
        count = request.queries.count
        if np.isnan(count):
            raise ValueError(f"{name} needs the number of queries. Call X.compute_chunk_sizes().")
        is_flag = isinstance(given, bool | np.bool_)
        if is_flag and given and request.self_indices is not None:
            keys = index.of_living_rows(groups.codes)
        elif is_flag and groups.classes.dtype != bool:
            raise ValueError(f"{name}={given} is not a group. True means a row's own, with X=None.")
        else:
            keys = groups.codes_of(given, count, name)
        return RowFilter(where, (groups.term(keys, inside),))


def _mask(where: Any, next_index: int) -> Array:
    mask = np.asarray(for_numpy(where))
    if mask.dtype != bool or np.ma.is_masked(where):
        raise TypeError(
            f"where must be a boolean mask with nothing missing, but its dtype is {mask.dtype}."
        )
    if mask.shape != (next_index,):
        raise ValueError(
            f"where has shape {mask.shape}, but needs an entry for each of the {next_index} "
            "training rows, counting any that were removed."
        )
    return mask
