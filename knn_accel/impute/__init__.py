"""scikit-learn's `KNNImputer` on this package's engine: change one import.

`imputer` is the estimator, and `reductions.imputation` finds the rows that fill each hole.
No backend knows of any of it: they see only `nan_euclidean` searches.
"""

from .imputer import KNNImputer

__all__ = ["KNNImputer"]

# Pickles name a class by its module. This one is public, so the others stay free to move.
KNNImputer.__module__ = __name__
