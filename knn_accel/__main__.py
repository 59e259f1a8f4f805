"""`python -m knn_accel`: which backends run here, whether they agree, and how fast they are."""

import argparse
import sys
import timeit
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import NearestNeighbors

from . import KNN, __version__, available_backends
from .backends.protocol import BackendUnavailableError
from .engine.dispatch import BACKENDS, load_backend

ROWS, FEATURES, QUERIES, K = 50_000, 128, 2_000, 10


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
    print("  Neighbours, distances and predictions", "are identical." if agree else "DIFFER.")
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


def main() -> int:
    argparse.ArgumentParser(prog="python -m knn_accel", description=__doc__).parse_args()
    show_backends()
    names = available_backends()
    agree = backends_agree_on_digits(names)
    show_throughput(names)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
