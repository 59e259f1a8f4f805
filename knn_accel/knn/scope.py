"""The arguments of a query that say which rows it may find, checked and put in its request."""

import enum
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..core.filters import RowFilter, Term
from ..core.request import Request
from ..estimator import Search
from ..index.attribute_column import ATTRIBUTE_PREFIX, AttributeColumn
from ..index.index import Index
from ..index.label_columns import GroupColumn
from ..inputs.arrow import for_numpy
from .lookup import attributes_of


class _Unset(enum.Enum):
    UNSET = enum.auto()

    def __repr__(self) -> str:
        return "<no filter>"


UNSET = _Unset.UNSET
"""The default of a filter. None is refused, as it is what a failed look-up of a tenant gives."""
FILTERS = ("where", "within", "outside", "between")


class Scope(NamedTuple):
    """As the user gave them."""

    where: Any = UNSET
    within: Any = UNSET
    outside: Any = UNSET
    between: Any = UNSET
    radius: Any = None
    allow_fewer: bool = False

    def applied_to(self, search: Search) -> Search:
        if not self.where is self.within is self.outside is self.between is UNSET:
            search = search.changed(row_filter=self._filter(search.request, search.target))
        if self.radius is not None:
            search = search.by_radius(self.radius)
        return search.changed(allow_fewer=True) if self.allow_fewer else search

    def _filter(self, request: Request, index: Index) -> RowFilter:
        for name, given in zip(FILTERS, self, strict=False):
            if given is None:
                raise ValueError(
                    f"{name}=None is not a filter. To search every row, leave the keyword out."
                )
        mask = None if self.where is UNSET else _mask(self.where, index)
        terms = () if self.between is UNSET else _ranges(self.between, request, index)
        if not self.within is self.outside is UNSET:
            terms = (self._group_term(request, index), *terms)
        return RowFilter(mask, terms)

    def _group_term(self, request: Request, index: Index) -> Term:
        if self.within is not UNSET and self.outside is not UNSET:
            raise ValueError("Give within or outside, not both.")
        inside = self.outside is UNSET
        name, given = ("within", self.within) if inside else ("outside", self.outside)
        groups = index.column("groups", GroupColumn)
        if groups is None:
            raise ValueError(f"{name} needs groups. Call fit(X, y, groups=...).")
        count = _query_count(request, name)
        is_flag = isinstance(given, bool | np.bool_)
        if is_flag and given and request.self_indices is not None:
            keys = index.of_living_rows(groups.codes)
        elif is_flag and groups.classes.dtype != bool:
            raise ValueError(f"{name}={given} is not a group. True means a row's own, with X=None.")
        else:
            keys = groups.codes_of(given, count, name)
        return groups.term(keys, inside)


def _query_count(request: Request, name: str) -> int:
    if math.isnan(request.queries.count):
        raise ValueError(f"{name} needs the number of queries. Call X.compute_chunk_sizes().")
    return int(request.queries.count)


def _ranges(between: Any, request: Request, index: Index) -> tuple[Term, ...]:
    if not isinstance(between, Mapping) or not between:
        raise TypeError("between must be a dict of ranges, such as {'day': (low, high)}.")
    count, terms = _query_count(request, "between"), []
    for name, bounds in between.items():
        column = index.column(f"{ATTRIBUTE_PREFIX}{name}", AttributeColumn)
        if column is None:
            known = ", ".join(map(repr, attributes_of(index))) or "none: pass attributes= to fit"
            raise ValueError(f"between names {name!r}, but the model's attributes are {known}.")
        if not isinstance(bounds, tuple | list) or len(bounds) != 2:
            raise TypeError(
                f"The range of {name!r} must be a pair, (low, high). Either may be None."
            )
        terms.append(column.term(name, bounds[0], bounds[1], count))
    return tuple(terms)


def _mask(where: Any, index: Index) -> Array:
    mask, next_index = np.asarray(for_numpy(where)), index.next_public_index
    if mask.dtype != bool or np.ma.is_masked(where):
        raise TypeError(
            f"where must be a boolean mask with nothing missing, but its dtype is {mask.dtype}."
        )
    if mask.shape != (next_index,):
        raise ValueError(
            f"where has shape {mask.shape}, but needs an entry for each of the {next_index} "
            "training rows, counting any that were removed."
        )
    return index.public.select(mask) if index.public else mask
