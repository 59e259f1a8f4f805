"""The filter arguments of a query, checked."""

from typing import Any

import numpy as np

from .arrays import Array
from .engine.filters import OPEN, Filter
from .inputs.column import Column
from .inputs.foreign import to_host
from .inputs.labels import codes_in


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


def _is_one_label(given: Any, groups: Array) -> bool:
    if isinstance(given, tuple):  # one label, if the groups are tuples and its parts are not
        return isinstance(next(iter(groups), None), tuple) and not isinstance(given[0], tuple)
    sized = hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0
    return isinstance(given, str | bytes) or not sized


def resolve_filter(
    where: Any,
    within: Any,
    outside: Any,
    issued: int,
    groups: Column | None,
    own_groups: Any,
    count: int,
    own: bool,
) -> Filter:
    """The filter for `count` queries. The model's `own` rows have the labels `own_groups()`."""
    only = OPEN if where is None else Filter(_mask(where, issued))
    if within is None and outside is None:
        return only
    if within is not None and outside is not None:
        raise ValueError("Give within or outside, not both.")
    name, given = ("within", within) if outside is None else ("outside", outside)
    if groups is None:
        raise ValueError(f"{name} needs groups. Call fit(X, y, groups=...).")
    if count != count:
        raise ValueError(f"{name} needs the number of queries. Call X.compute_chunk_sizes().")
    given = bool(given) if isinstance(given, np.bool_) else given
    if given is True and own:
        keys = own_groups().codes
    elif isinstance(given, bool) and groups.classes.dtype != bool:
        raise ValueError(f"{name}={given} is not a group. True means a row's own, with X=None.")
    elif _is_one_label(given, groups.classes):
        label = np.asarray(to_host(given))[()] if hasattr(given, "ndim") else given
        keys = np.repeat(codes_in(groups.classes, [label], 1, name), count)
    else:
        keys = codes_in(groups.classes, given, count, name)
    return only._replace(
        groups=groups.labels.codes, keys=keys.astype(np.int64), inside=outside is None
    )
