"""`python -m knn_accel`: which backends run here, whether they agree, and how fast they are."""

import argparse
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

from . import KNN, __version__, available_backends
from ._comparison import data
from ._comparison.command import compare
from .backends.protocol import BackendUnavailableError
from .index.dispatch import BACKENDS, load_backend

ROWS, FEATURES, QUERIES, K = 50_000, 128, 2_000, 10
# The exit status that argparse gives to wrong arguments.
UNSUITABLE = 2


def show_backends() -> None:
    print(f"knn_accel {__version__}\n\nBackends")
    for name in BACKENDS:
        try:
            state = load_backend(name).describe()
        except BackendUnavailableError as error:
            state = f"unavailable. {error}"
        print(f"  {name:13}{state}", flush=True)


def backends_agree_on_digits(names: list[str]) -> bool:
    X_train, X_test, y_train, y_test = train_test_split(
        *load_digits(return_X_y=True), random_state=0
    )
    print(f"\nDigits, k={K}", flush=True)
    answers = []
    for name in names:
        model = KNN(K, backend=name).fit(X_train, y_train)
        answers.append((*model.kneighbors(X_test), model.predict(X_test)))
        print(f"  {name:13}accuracy {model.score(X_test, y_test):.4f}", flush=True)
    agree = all(all(map(np.array_equal, answers[0], other)) for other in answers[1:])
    print("  Lists, distances and predictions", "are identical." if agree else "DIFFER.")
    return agree


def show_throughput(names: list[str]) -> None:
    table = np.random.default_rng(0).standard_normal((ROWS + QUERIES, FEATURES), np.float32)

    def rate(model: Any) -> float:
        search = model.fit(table[:ROWS]).kneighbors
        return QUERIES / min(timeit.repeat(lambda: search(table[ROWS:]), number=1, repeat=3))

    print(f"\nThroughput: {QUERIES:,} queries on {ROWS:,} x {FEATURES} float32, k={K}, best of 3")
    reference = rate(NearestNeighbors(n_neighbors=K))
    print(f"  {'scikit-learn':13}{reference:11,.0f} queries/s", flush=True)
    for name in names:
        ours = rate(KNN(K, backend=name))
        print(f"  {name:13}{ours:11,.0f} queries/s {ours / reference:6.1f} x", flush=True)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m knn_accel",
        description="Compare the backends with each other and with scikit-learn, on your data or "
        "on samples. The exit status is 1 if their answers differ, and 2 if FILE does not suit.",
    )
    parser.add_argument("file", nargs="?", type=Path, metavar="FILE", help=data.FILE_HELP)
    for option, settings in data.OPTIONS.items():
        parser.add_argument(option, **settings)
    return parser


def compare_on_file(options: argparse.Namespace) -> int:
    try:
        job = data.load_job(options.file, options.k, options.metric, options.p, options.task)
    except data.UnsuitableDataError as error:
        print(error, file=sys.stderr)
        return UNSUITABLE
    show_backends()
    return 0 if compare(job) else 1


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.file is not None:
        return compare_on_file(options)
    if {options.k, options.metric, options.p, options.task} != {None}:
        parser.error("--k, --metric, --p and --task need a FILE")
    show_backends()
    names = available_backends()
    agree = backends_agree_on_digits(names)
    show_throughput(names)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
