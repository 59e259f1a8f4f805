"""Errors for keywords that belong to another estimator, with the remedy."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

Callee = TypeVar("Callee", bound=Callable[..., Any])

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


def explain_keywords(remedies: Mapping[str, str]) -> Callable[[Callee], Callee]:
    """Make a method name any remedy, and an `__init__` its public class, when it refuses a keyword.

    Its signature, from which scikit-learn reads the parameters, stays as it was.
    """

    def decorate(method: Callee) -> Callee:
        known = frozenset(inspect.signature(method).parameters)

        @functools.wraps(method)
        def checked(self: Any, *args: Any, **keywords: Any) -> Any:
            for keyword in keywords:
                if keyword not in known:
                    is_init = method.__name__ == "__init__"
                    owner = type(self).__name__ if is_init else method.__name__
                    problem = f"{owner}() got an unexpected keyword argument {keyword!r}."
                    raise TypeError(f"{problem} {remedies.get(keyword, '')}".rstrip())
            return method(self, *args, **keywords)

        return cast(Callee, checked)

    return decorate
