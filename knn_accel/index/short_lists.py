"""Refusing a request for k neighbours that some query cannot have."""

import numpy as np

from ..arrays import Array
from ..core.devices import to_host
from ..core.lists import NO_ROW
from ..core.request import Request


def refuse_too_few_rows(request: Request, rows: int) -> None:
    """Before a search of so many living rows."""
    is_self_search = request.self_indices is not None
    available = max(0, rows - 1) if is_self_search else rows
    if request.k is not None and request.k > available and not request.allow_fewer:
        note = " once a row is left out" if is_self_search else ""
        raise ValueError(
            f"k={request.k} is larger than the number of training rows{note}: "
            f"n_samples={available}. Lower k, or pass allow_fewer=True to use the rows that there "
            "are."
        )


def refuse_short_lists(request: Request, indices: Array, start: int) -> None:
    """After a search, whose lists of k belong to the queries from number `start` on."""
    is_short = indices[:, -1] == NO_ROW
    if not is_short.any():
        return
    query = int(is_short.argmax())
    count = np.count_nonzero(to_host(indices[query]) != NO_ROW)
    what, limit = "eligible rows", "filter"
    if request.max_rdists is not None:
        what, limit = "rows within the radius", "radius"
    raise ValueError(
        f"Query {start + query} has only {count} {what}, which is fewer than k={request.k}. Widen "
        f"the {limit}, lower k, or pass allow_fewer=True to use the rows that there are."
    )
