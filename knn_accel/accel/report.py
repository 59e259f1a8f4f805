"""Which calls ran where, for how long, and why."""

import contextlib
import json
import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

HEADINGS = ("call", "ran on", "calls", "seconds", "why not accelerated")
NUMERIC_HEADINGS = ("calls", "seconds")


class Route(NamedTuple):
    call: str
    ran_on: str
    reason: str = ""


class Report:
    """The main process's totals. Any other leaves its calls in `folder`, for that one to add."""

    def __init__(self, folder: str, process: int | None = None) -> None:
        self.folder = folder
        self.process = process or os.getpid()
        self.totals: dict[Route, tuple[int, float]] = {}
        self._adding = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self.folder, self.process)

    def add(self, route: Route, seconds: float) -> None:
        if os.getpid() != self.process:  # a worker may be ended at any moment
            path = Path(self.folder, str(os.getpid()))
            # A lost count must not fail the job.
            with contextlib.suppress(OSError), path.open("a", encoding="utf-8") as file:
                print(json.dumps([route, seconds]), file=file)
            return
        with self._adding:
            calls_before, seconds_before = self.totals.get(route, (0, 0.0))
            self.totals[route] = calls_before + 1, seconds_before + seconds

    def collect(self) -> None:
        """Add what the workers have handed in."""
        for path in Path(self.folder).iterdir():
            # What follows the last newline is from a worker that was killed as it wrote.
            *lines, _ = path.read_text(encoding="utf-8").split("\n")
            for route, seconds in map(json.loads, lines):
                self.add(Route(*route), seconds)

    def table(self) -> str:
        """The routes, slowest first."""
        if not self.totals:
            return "knn_accel: scikit-learn was asked for no neighbour search."
        lines = [HEADINGS]
        for route, (calls, seconds) in sorted(self.totals.items(), key=lambda item: -item[1][1]):
            lines.append((route.call, route.ran_on, f"{calls:,}", f"{seconds:.2f}", route.reason))
        columns = []
        for cells in zip(*lines, strict=True):
            justify = str.rjust if cells[0] in NUMERIC_HEADINGS else str.ljust
            width = max(map(len, cells))
            columns.append([justify(cell, width) for cell in cells])
        text = ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
        return "\n".join(["knn_accel report", *text])
