"""`python -m knn_accel.accel`: run a script or a module as Python would, but accelerated."""

import argparse
import atexit
import builtins
import os
import pkgutil
import runpy
import shutil
import sys
import tempfile
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from ..errors import BackendUnavailableError
from . import start
from .report import Report
from .session import Session, checked_backend

FOLDER = Path(__file__).parent


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m knn_accel.accel",
        usage="%(prog)s [--backend NAME] [--report] (script.py | -m module) [argument ...]",
        description="Run Python code with scikit-learn's neighbour searches done by knn_accel.",
        allow_abbrev=False,
    )
    parser.add_argument("--backend", default="auto", metavar="NAME", help="numba, numpy or cuda")
    parser.add_argument("--report", action="store_true", help="end with a table of the searches")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("target", metavar="script.py | module")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Ours, which end with the script's name, and the script's, which argparse must not see."""
    for position, argument in enumerate(arguments):
        is_a_value = position > 0 and arguments[position - 1] == "--backend"
        if not argument.startswith("-") and not is_a_value:
            return arguments[: position + 1], arguments[position + 1 :]
    return arguments, []


def _new_report() -> Report:
    """One that is printed after all that the script does at exit."""
    report, process = Report(tempfile.mkdtemp(prefix="knn_accel-")), os.getpid()

    def finish() -> None:
        if os.getpid() == process:  # and not a child that the script has forked
            report.collect()
            shutil.rmtree(report.folder, ignore_errors=True)
            print(report.table(), file=sys.stderr)

    atexit.register(finish)
    return report


def _new_main() -> dict[str, Any]:
    """The namespace of a fresh `__main__`, which stays in place for threads and exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    if "__mp_main__" in sys.modules:  # multiprocessing's name for it, in pickles from workers
        sys.modules["__mp_main__"] = main
    vars(main).update(__builtins__=builtins, __annotations__={})
    return vars(main)


def _search_first(folder: str) -> None:
    """Put a folder where `-m` has put the working directory."""
    if not sys.flags.safe_path:
        working = sys.path.pop(0)
        if Path(working) == FOLDER.parent.parent:  # workers must still find this package
            sys.path.append(working)
    sys.path.insert(0, folder)


def _run(target: str, is_module: bool) -> None:
    namespace = _new_main()
    run_module = vars(runpy)["_run_module_as_main"]  # what the interpreter itself calls
    if is_module:
        sys.argv[0] = "-m"
        run_module(target)
        return
    path = os.path.join(os.getcwd(), target)
    if pkgutil.get_importer(path):  # a folder or a zip file
        _search_first(path)
        run_module("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        _search_first(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), namespace)


def _scripts_part(traceback: TracebackType | None) -> TracebackType | None:
    """Without the frames that lead to the script, and those of the patches."""
    entries = []
    while traceback:
        entries.append(traceback)
        if traceback.tb_frame.f_code is _run.__code__:
            entries.clear()
        traceback = traceback.tb_next
    for entry in reversed(entries):
        if Path(entry.tb_frame.f_code.co_filename).parent != FOLDER:
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _hide_own_frames() -> None:
    """The interpreter still handles the exception, and so exits as it would have."""
    script_hook = sys.excepthook

    def hook(kind: Any, error: BaseException, traceback: TracebackType | None) -> None:
        link: BaseException | None = error
        seen = set()
        while link is not None and id(link) not in seen:
            seen.add(id(link))
            link.__traceback__ = _scripts_part(link.__traceback__)
            link = link.__cause__ or link.__context__
        script_hook(kind, error, error.__traceback__)

    sys.excepthook = hook


def main() -> None:
    parser = _parser()
    ours, theirs = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    if not options.is_module and not os.path.exists(options.target):
        parser.error(f"can't open file {options.target!r}")
    try:
        backend = checked_backend(options.backend)
    except (ValueError, BackendUnavailableError) as error:
        parser.error(str(error))
    start(Session(backend, _new_report() if options.report else None))
    sys.argv[:] = [options.target, *theirs]
    try:
        _run(options.target, options.is_module)
    except BaseException:
        _hide_own_frames()
        raise


if __name__ == "__main__":
    main()
