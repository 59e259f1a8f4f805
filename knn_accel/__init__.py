"""Exact k-nearest-neighbour search and classification, with one answer on every backend.

Each backend *screens* all pairs in cheap arithmetic that yields proven bounds on their distances,
then *rechecks* the few that may be neighbours with one fixed float64 formula. The screen decides
the speed and never the answer.
"""

from .index.dispatch import available_backends
from .knn import KNN, KNNRegressor

__all__ = ["KNN", "KNNRegressor", "available_backends"]
__version__ = "0.1.0"
