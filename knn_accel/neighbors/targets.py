"""Fitting a drop-in on labels or numeric targets."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score

from ..answers.scoring import r_squared
from ..answers.weights import Weighting
from ..arrays import Array
from ..estimator import all_or_nothing, lock_attributes
from ..inputs.foreign import to_host
from ..inputs.frames import as_frame, has_times
from ..inputs.labels import Labels, encode_labels, refuse_sparse
from ..inputs.parameters import as_sample_weights
from ..inputs.tables import first_masked_row
from ..inputs.targets import as_targets
from .base import DropIn, check_option


class _Weighted(DropIn):
    weights: Any
    predict: Callable[[Any], Array]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² for a regressor, and accuracy for a classifier. The arrays may be on a GPU."""
        predicted = np.asarray(to_host(self.predict(X)))
        weights = as_sample_weights(sample_weight, len(predicted))
        if is_regressor(self):
            return r_squared(as_targets(y, len(predicted)), predicted, weights)
        if (row := first_masked_row(y)) is not None:  # which scikit-learn overlooks
            raise ValueError(f"y has a missing label (None, NaN or masked), first in row {row}.")
        return float(accuracy_score(to_host(y), predicted, sample_weight=weights))

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._weighting()

    def _weighting(self) -> Weighting:
        rule = "uniform" if self.weights is None else self.weights
        if not callable(rule):
            check_option(rule, "weights", ("uniform", "distance"))
        return Weighting(rule, temperature=1.0)

    def _check_supervision(self, y: Any) -> None:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        refuse_sparse(y)


def _label_columns(y: Any) -> list[Any] | None:
    """The columns of y, each in its own type, if there are several."""
    frame = as_frame(y)
    if frame is not None and has_times(frame) and np.asarray(y).dtype.kind in "iuf":
        y = frame.rows()  # or the dates would become numbers
    listed = isinstance(y, list | tuple)
    table = (
        y if np.ma.isMaskedArray(y) else np.asarray(to_host(y), dtype=object if listed else None)
    )
    if table.ndim != 2 or table.shape[1] < 2:
        return None
    return table.T.tolist() if listed else list(table.T)


class Labelled(_Weighted):
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows X, whose labels y have shape (rows,) or (rows, outputs)."""
        self._check_supervision(y)
        rows, count = self._training_rows(X)
        columns = _label_columns(y)
        outputs = [encode_labels(column, count) for column in columns or [y]]
        classes = [labels.classes for labels in outputs]
        with all_or_nothing(self):
            self._fit_rows(X, rows, sum(labels.codes.nbytes for labels in outputs))
            self.outputs_2d_ = columns is not None
            self.classes_ = classes if columns else classes[0]
            self._codes = [labels.codes for labels in outputs]
            lock_attributes(self)
        return self

    def _outputs(self) -> list[Labels]:
        classes: Any = self.classes_ if self.outputs_2d_ else [self.classes_]
        return list(map(Labels, classes, self._codes))


class Targeted(_Weighted):
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows X, whose targets y have shape (rows,) or (rows, outputs)."""
        self._check_supervision(y)
        rows, count = self._training_rows(X)
        targets = as_targets(y, count)
        with all_or_nothing(self):
            self._fit_rows(X, rows, targets.nbytes)
            self._targets = targets
        return self
