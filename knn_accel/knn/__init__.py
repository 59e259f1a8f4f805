"""`KNN` and `KNNRegressor`: the estimators that have filters, updates and saved files."""

from .classifier import KNN
from .regressor import KNNRegressor

__all__ = ["KNN", "KNNRegressor"]

# Pickles name a class by its module. This one is public, so the others stay free to move.
KNN.__module__ = KNNRegressor.__module__ = __name__
