"""Fitting a drop-in on labels or numeric targets."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import accuracy_score

from ..arrays import Array
from ..core.devices import to_host
from ..core.memory_maps import read_only
from ..estimator import all_or_nothing
from ..index.columns import TargetColumn
from ..index.label_columns import ClassColumn
from ..inputs.arrow import for_numpy
from ..inputs.frames import as_frame, has_times
from ..inputs.labels import Labels, refuse_sparse
from ..inputs.parameters import as_sample_weights
from ..inputs.tables import first_masked_row
from ..inputs.targets import as_targets
from ..reductions.scoring import r_squared
from ..reductions.weights import Weighting
from .drop_in import DropIn, check_option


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
        return float(accuracy_score(for_numpy(y), predicted, sample_weight=weights))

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
        y if np.ma.isMaskedArray(y) else np.asarray(for_numpy(y), dtype=object if listed else None)
    )
    if table.ndim != 2 or table.shape[1] < 2:
        return None
    return table.T.tolist() if listed else list(table.T)


class Labelled(_Weighted):
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows X, whose labels y have shape (rows,) or (rows, outputs)."""
        self._check_supervision(y)
        rows, outputs = self._training_rows(X), _label_columns(y)
        columns = {
            f"classes/{number}": ClassColumn.read(labels, rows.count)
            for number, labels in enumerate(outputs or [y])
        }
        with all_or_nothing(self):
            self._fit_rows(X, rows, columns)
            self.outputs_2d_ = outputs is not None
        return self

    def _outputs(self) -> list[Labels]:
        columns = self._index.columns.values() if self._index else ()
        return [column.labels for column in columns if isinstance(column, ClassColumn)]

    @property
    def classes_(self) -> Array | list[Array]:
        classes = [read_only(labels.classes) for labels in self._outputs()]
        if not classes:
            raise AttributeError("classes_ exists only after a fit.")
        return classes if self.outputs_2d_ else classes[0]

    @classes_.setter
    def classes_(self, classes: Any) -> None:
        """Rename the classes, as scikit-learn lets users do."""
        index = self._fitted_index()
        for name, names in zip(
            index.columns, classes if self.outputs_2d_ else [classes], strict=True
        ):
            if column := index.column(name, ClassColumn):
                index = index.with_column(name, column._replace(classes=np.array(names)))
        self._index = index


class Targeted(_Weighted):
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows X, whose targets y have shape (rows,) or (rows, outputs)."""
        self._check_supervision(y)
        rows = self._training_rows(X)
        targets = TargetColumn.read(y, rows.count)
        with all_or_nothing(self):
            self._fit_rows(X, rows, {"targets": targets})
        return self

    @property
    def _targets(self) -> Array:
        column = self._fitted_index().column("targets", TargetColumn)
        assert column
        return column.values
