"""What the accelerator has been asked for."""

from typing import NamedTuple

import numpy as np

from ..core.rows import Rows
from ..index.auto import choose_backend
from .report import Report


class Session(NamedTuple):
    backend: str = "auto"
    report: Report | None = None


class NotOurs(Exception):
    """A call is not one that we replace. The report leaves it out."""


def checked_backend(name: str) -> str:
    """The name, if it is that of a backend that can run."""
    choose_backend(name, Rows(np.empty((0, 1))))
    return name
