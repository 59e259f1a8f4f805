"""scikit-learn's nearest-neighbour estimators on this package's engine: change one import.

Each class derives from its namesake in `sklearn.neighbors`, because some libraries test for that,
and replaces its fitting and querying. Searches that the engine does not cover go to scikit-learn
(`handover`). Either way the neighbours then meet the same questions as in `KNN`.
"""

from .supervised import KNeighborsClassifier, KNeighborsRegressor
from .unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
]

# Pickles name a class by its module. This one is public, so the others stay free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
