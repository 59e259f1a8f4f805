"""The options of `pytest bench`, which suites it runs, and the quick comparison's summary."""

from pathlib import Path

import pytest
from scipy.sparse import issparse

from knn_accel._comparison import data

from . import summary
from .workloads import QUICK

FOLDER = Path(__file__).parent
QUICK_SUITE = "test_quick.py"
COLUMNS = ["min", "mean", "ops", "rounds", "iterations"]
LABELLED_SAMPLES = ["digits"]
SAMPLES = [*LABELLED_SAMPLES, *QUICK]
USER_JOB = pytest.StashKey[data.Job]()


def pytest_addoption(parser):
    group = parser.getgroup("knn_accel", "knn_accel's benchmarks")
    group.addoption("--long", action="store_true", help="also run the long suites")
    group.addoption("--seed", type=int, default=0, help="the seed of the random jobs")
    group.addoption("--data", type=Path, metavar="FILE", help=f"compare on {data.FILE_HELP}")
    for option, settings in data.OPTIONS.items():
        group.addoption(option, **settings)


def pytest_configure(config):
    if not config.pluginmanager.hasplugin("benchmark"):
        raise pytest.UsageError("The benchmarks need `pip install pytest-benchmark`.")
    options = config.option
    options.benchmark_columns = options.benchmark_columns or COLUMNS
    settings = (options.k, options.metric, options.p, options.task)
    if options.data is not None:
        try:
            config.stash[USER_JOB] = data.load_job(options.data, *settings)
        except data.UnsuitableDataError as error:
            raise pytest.UsageError(str(error)) from None
        if issparse(config.stash[USER_JOB].rows):
            raise pytest.UsageError("For sparse rows, run `python -m knn_accel FILE`.")
    elif set(settings) != {None}:
        raise pytest.UsageError("--k, --metric, --p and --task need --data FILE.")


def is_long(path):
    """Whether this is a module or a folder of benchmarks, other than the quick comparison."""
    has_tests = path.match("test_*.py") or any(path.glob("test_*.py"))
    return path.parent == FOLDER and has_tests and path.name != QUICK_SUITE


def pytest_ignore_collect(collection_path, config):
    """pytest does not ask about a path on its command line, so naming a long suite runs it."""
    return (is_long(collection_path) and not config.option.long) or None


def pytest_report_collectionfinish(config, items):
    if config.option.long or any(item.path.name != QUICK_SUITE for item in items):
        return []
    return ["The long suites are left out. Add --long for all of them, or name a module in bench/."]


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.name == QUICK_SUITE:
        user_job = metafunc.config.stash.get(USER_JOB, None)
        names = [user_job.name] if user_job else SAMPLES
        metafunc.parametrize("job_name", names, scope="module")


def pytest_collection_modifyitems(config, items):
    """A job without labels has nothing to predict."""
    user_job = config.stash.get(USER_JOB, None)

    def applies(item):
        if item.path.name != QUICK_SUITE or item.originalname != "test_predict":
            return True
        if user_job:
            return user_job.y is not None
        return item.callspec.params["job_name"] in LABELLED_SAMPLES

    items[:] = filter(applies, items)


@pytest.fixture(scope="session")
def user_job(pytestconfig):
    """The job that --data describes, or None."""
    return pytestconfig.stash.get(USER_JOB, None)


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_scale_unit(unit):
    """Show OPS as it is, and not in thousands or millions."""
    return ("", 1) if unit == "operations" else None


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    summary.write(terminalreporter)
