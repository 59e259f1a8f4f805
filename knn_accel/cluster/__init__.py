"""scikit-learn's `DBSCAN` and `HDBSCAN` on this package's search: change one import."""

from .dbscan import DBSCAN
from .hdbscan import HDBSCAN

__all__ = ["DBSCAN", "HDBSCAN"]

# Pickles name a class by its module. This one is public, so the others stay free to move.
DBSCAN.__module__ = HDBSCAN.__module__ = __name__
