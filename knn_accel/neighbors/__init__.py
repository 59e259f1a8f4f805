"""scikit-learn's nearest-neighbour estimators on this package's engine: change one import.

Each class derives from its namesake in `sklearn.neighbors`, because some libraries test for that,
and replaces its fitting and querying. Searches that the engine does not cover go to scikit-learn
(`fallback`). Either way the neighbours then meet the same reductions as in `KNN`. The
names that are no neighbour search are scikit-learn's own.
"""

from sklearn.neighbors import (
    VALID_METRICS,
    VALID_METRICS_SPARSE,
    KernelDensity,
    NearestCentroid,
    NeighborhoodComponentsAnalysis,
    sort_graph_by_row_values,
)

from .functions import kneighbors_graph, radius_neighbors_graph
from .outliers import LocalOutlierFactor
from .radius_models import (
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
    RadiusNeighborsTransformer,
)
from .supervised import KNeighborsClassifier, KNeighborsRegressor
from .trees import BallTree, KDTree
from .unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "VALID_METRICS",
    "VALID_METRICS_SPARSE",
    "BallTree",
    "KDTree",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "KernelDensity",
    "LocalOutlierFactor",
    "NearestCentroid",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
    "sort_graph_by_row_values",
]

# Pickles name a class by its module. This one is public, so the others stay free to move.
for _name in __all__:
    if getattr(globals()[_name], "__module__", "").startswith(__name__):
        globals()[_name].__module__ = __name__
