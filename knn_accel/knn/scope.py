"""The arguments of a query that say which rows it may find, checked and put in its request."""

from typing import Any, NamedTuple

import numpy as np

from ..arrays import Array
from ..backends.filters import Filter
from ..backends.request import Request
from ..estimator import Search
from ..inputs.foreign import to_host
from .fitted import Fitted


class Scope(NamedTuple):
    """As the user gave them."""

    where: Any = None
    within: Any = None
    outside: Any = None
    radius: Any = None
    allow_fewer: bool = False

    def applied_to(self, search: Search, fitted: Fitted) -> Search:
        if self.where is not None or self.within is not None or self.outside is not None:
            search = search.changed(row_filter=self._filter(search.request, fitted))
        if self.radius is not None:
            search = search.within(self.radius)
        return search.changed(allow_fewer=True) if self.allow_fewer else search

    def _filter(self, request: Request, fitted: Fitted) -> Filter:
        where = None if self.where is None else _mask(self.where, fitted.index.issued)
        if self.within is None and self.outside is None:
            return Filter(where)
        if self.within is not None and self.outside is not None:
            raise ValueError("Give within or outside, not both.")
        inside = self.outside is None
        name, given = ("within", self.within) if inside else ("outside", self.outside)
        groups = fitted.groups
        if groups is None:
            raise ValueError(f"{name} needs groups. Call fit(X, y, groups=...).")
        count = request.queries.count
        if np.isnan(count):
            raise ValueError(f"{name} needs the number of queries. Call X.compute_chunk_sizes().")
        is_flag = isinstance(given, bool | np.bool_)
        if is_flag and given and request.self_indices is not None:
            keys = fitted.of_living_rows(groups.codes)
        elif is_flag and groups.classes.dtype != bool:
            raise ValueError(f"{name}={given} is not a group. True means a row's own, with X=None.")
        else:
            keys = groups.codes_of(given, count, name)
        return Filter(where, groups.codes, keys, inside)


def _mask(where: Any, issued: int) -> Array:
    mask = np.asarray(to_host(where))
    if mask.dtype != bool or np.ma.is_masked(where):
        raise TypeError(
            f"where must be a boolean mask with nothing missing, but its dtype is {mask.dtype}."
        )
    if mask.shape != (issued,):
        raise ValueError(
            f"where has shape {mask.shape}, but needs an entry for each of the {issued} training "
            "rows, counting any that were removed."
        )
    return mask
