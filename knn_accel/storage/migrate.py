"""Turning each older format of saved files and pickles into the newest. Nothing else knows them.

| Format | Added                                                                             |
| ------ | --------------------------------------------------------------------------------- |
| 2      | Groups, removed rows, declared classes and class weights                          |
| 3      | Ids and a regressor's targets                                                     |
| 4      | Sparse rows                                                                       |
| 5      | `copy`, attributes and a seal. A manifest has every key, and a pickle one index   |

Formats 1 to 4 were each written whenever they could hold the model.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..arrays import Array

FORMAT = 5
# Format 2 did not always record `issued` twice. Such a file is believed if at most this many rows
# were removed after the last one left.
MOST_UNRECORDED = 10**8
_LATER_KEYS: dict[str, Any] = {
    "attributes": [],
    "class_weight": None,
    "declared": [],
    "grouped": False,
    "identified": False,
    "sparse_features": None,
}


def newest_manifest(manifest: dict[str, Any], rows: int) -> dict[str, Any]:
    """The manifest of a file of so many rows."""
    if manifest["version"] == FORMAT:
        return manifest
    return _LATER_KEYS | {"issued": rows} | manifest


def is_sealed(manifest: dict[str, Any]) -> bool:
    return bool(manifest["version"] >= 5)


def missing_record(manifest: dict[str, Any], indices: Array) -> int | None:
    """What `issued.npy` would say, if a file that lacks it may be believed."""
    issued = manifest["issued"]
    removed_last = issued - 1 - int(indices.max(initial=-1))
    return issued if manifest["version"] == 2 and removed_last <= MOST_UNRECORDED else None


def newest_state(state: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """A pickled estimator's state. `defaults` are those of its parameters."""
    state = dict(state)
    version = state.pop("_format")
    if version > FORMAT:
        raise ValueError(
            f"This model was pickled in format {version} by a newer knn_accel. This release "
            f"reads up to format {FORMAT}: upgrade it."
        )
    if version == FORMAT:
        return state
    table = _pop_table(state)
    if table is not None:
        state["_index"] = {"table": table, "columns": _pop_columns(state)}
    return {**defaults, **state}


def newest_sweep_state(state: dict[str, Any]) -> dict[str, Any]:
    return {"_scoring": None, **state}


def _pop_table(state: dict[str, Any]) -> dict[str, Any] | None:
    metric, parameters = state.pop("_fitted_metric", None), state.pop("_peer_parameters", None)
    if "_peer_rows" in state or "_peer_csr" in state:
        rows = state.pop("_peer_csr") if "_peer_csr" in state else state.pop("_peer_rows")
        return {"rows": rows, "parameters": parameters}
    if "_rows" not in state:
        return None
    stored = state.pop("_rows")["rows"]
    if isinstance(stored, tuple):
        *arrays, features = stored
        rows = dict(zip(("rows", "columns", "offsets"), arrays, strict=True))
    else:
        rows, features = {"rows": stored}, stored.shape[1]
    indices, next_index = state.pop("_ids", (None, 0))
    fields = {"rows": rows, "features": features, "metric": metric}
    return fields | {"indices": indices, "next_index": next_index}


def _pop_columns(state: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    columns: dict[str, tuple[Any, ...]] = {}
    if "_codes" in state:
        classes, codes = state.pop("classes_"), state.pop("_codes")
        if isinstance(codes, np.ndarray):
            columns["classes"] = classes, codes, tuple(state.pop("_declared_codes", ()))
        else:  # a drop-in's, for each of its outputs
            outputs = zip(classes if state["outputs_2d_"] else [classes], codes, strict=True)
            columns |= {f"classes/{number}": output for number, output in enumerate(outputs)}
    if "_groups" in state:
        columns["groups"] = state.pop("_groups")
    for name, key in (("targets", "_targets"), ("ids", "_own_ids")):
        if key in state:
            columns[name] = (state.pop(key),)
    return columns
