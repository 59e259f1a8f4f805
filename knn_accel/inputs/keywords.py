"""Errors for constructor keywords that belong to another estimator, with the remedy."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Init = TypeVar("Init", bound=Callable[..., None])

_ON_DROP_INS = "The classes of knn_accel.neighbors take it."
_ON_KNN = "knn_accel.KNN takes it."
KNN_REMEDIES = {
    "n_neighbors": "KNN calls it k. The classes of knn_accel.neighbors take n_neighbors.",
    "radius": "Pass it to radius_neighbors.",
    "algorithm": "KNN chooses its own, and every choice gives the same result. Leave it out.",
    "leaf_size": "KNN chooses its own, and every choice gives the same result. Leave it out.",
    "metric_params": _ON_DROP_INS,
}
DROP_IN_REMEDIES = {
    "k": "The drop-ins that have a k call it n_neighbors, as scikit-learn does.",
    "class_weight": _ON_KNN,
    "temperature": _ON_KNN,
}


def explain_keywords(remedies: Mapping[str, str]) -> Callable[[Init], Init]:
    """Make an `__init__` name its public class, and any remedy, when it refuses a keyword.

    Its signature, from which scikit-learn reads the parameters, stays as it was.
    """

    def decorate(init: Init) -> Init:
        known = frozenset(inspect.signature(init).parameters)

        @functools.wraps(init)
        def checked(self: Any, *args: Any, **keywords: Any) -> None:
            for keyword in keywords:
                if keyword not in known:
                    owner = type(self).__name__
                    problem = f"{owner}() got an unexpected keyword argument {keyword!r}."
                    raise TypeError(f"{problem} {remedies.get(keyword, '')}".rstrip())
            init(self, *args, **keywords)

        return cast(Init, checked)

    return decorate
