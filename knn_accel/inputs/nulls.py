"""The one kind of null that does not become NaN by itself when a frame is converted to floats."""

import sys
from typing import Any

import numpy as np


def nulls_as_nan(X: Any) -> Any:
    """X, or if it is a pandas frame with columns of objects, a copy that has NaN for `pd.NA`."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(X, pandas.DataFrame):
        return X
    boxed = np.flatnonzero(X.dtypes.to_numpy() == np.dtype(object)).tolist()
    if boxed:
        X = X.copy(deep=False)
    for number in boxed:
        X.isetitem(number, X.iloc[:, number].to_numpy(na_value=np.nan))
    return X
