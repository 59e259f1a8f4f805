"""Running one step within its time, and the Markdown that reports all of them."""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[2]
# Enough of a step's other output to show a test summary or a traceback.
LOG_LINES = 25
PASSED, FAILED, TIMED_OUT, NOT_RUN = "passed", "FAILED", "TIMED OUT", "NOT RUN"


class Step(NamedTuple):
    title: str
    command: list[str]
    seconds: float
    """Its allowance. It may also use what earlier steps have left."""
    environment: tuple[tuple[str, str], ...] = ()
    missing: str | None = None
    """Why it cannot run here."""


class Result(NamedTuple):
    title: str
    status: str
    seconds: float
    rows: list[dict]
    log: list[str]


def _wait(process, seconds):
    """The exit code, or None after ending the process and all that it started."""
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
            process.kill()
            process.wait()


def _row(line):
    try:
        return json.loads(line) if line.startswith("{") else None
    except json.JSONDecodeError:
        return None


def run(step, seconds):
    """A crash or a hang costs only this step, and the rows that it printed are kept."""
    if step.missing:
        return Result(step.title, NOT_RUN, 0, [], [step.missing])
    start, environment = time.monotonic(), os.environ | dict(step.environment)
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
        code = _wait(process, seconds)
        output.seek(0)
        lines = output.read().splitlines()
    rows, log = [*filter(None, map(_row, lines))], [line for line in lines if not _row(line)]
    failed = code or any("failed" in row for row in rows)
    status = FAILED if failed else TIMED_OUT if code is None else PASSED
    return Result(step.title, status, time.monotonic() - start, rows, log[-LOG_LINES:])


def _cell(value):
    return f"{value:.2f}" if isinstance(value, float) else str(value).replace("|", "/")


def table(rows):
    columns = list(dict.fromkeys(name for row in rows for name in row))
    body = [[_cell(row.get(name, "")) for name in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *body])


def markdown(preface, results):
    summary = [{"step": r.title, "status": r.status, "seconds": round(r.seconds)} for r in results]
    parts = ["# The cuda backend of knn_accel", preface, table(summary)]
    for result in results:
        parts.append(f"## {result.title}: {result.status}")
        parts += [table(result.rows)] if result.rows else []
        parts += ["\n".join(["```", *result.log, "```"])] if result.log else []
    return "\n\n".join(parts) + "\n"
