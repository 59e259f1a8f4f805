"""Saved models: an uncompressed .npz archive with a JSON manifest (docs/file-format.md)."""

import hashlib
import json
import operator
import os
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib import format as npy

from ..arrays import Array
from ..core.memory_maps import mapped_path
from ..index.attribute_column import ATTRIBUTE_PREFIX
from ..index.columns import StoredColumn
from ..index.index import Index
from ..inputs.attributes import read_quantities
from ..inputs.ids import as_ids
from . import json_labels, migrate
from .members import (
    MOST_TEXT_BYTES,
    check_sizes,
    description,
    map_array,
    read_array,
    read_text,
    verifier,
)
from .replacing import replacing
from .snapshot import Snapshot, restored_index, stored_columns

# A file names the class that saved it.
FORMAT_PREFIX = "knn_accel.KNN"
MANIFEST = "model.json"
# A hash of the manifest and of each array's header. An edit to those could pass all other checks.
SEAL = "seal.txt"
# The members for `Rows.arrays`. The first has a name whose length puts its values on a 64-byte
# boundary, for mapping.
ROWS = {"rows": "train_rows.npy", "columns": "train_columns.npy", "offsets": "train_offsets.npy"}
INDICES, TARGETS = "indices.npy", "targets.npy"
# Attributes are numbered in the order in which the manifest lists them.
ATTRIBUTE = "attribute_{}.npy"
# A second record of the next index, which the indices alone do not fix.
NEXT_INDEX = "issued.npy"
# For each column of labels: the member that has its codes, and the key that says if it is there.
LABEL_COLUMNS = {
    "classes": ("codes.npy", "labelled"),
    "groups": ("group_codes.npy", "grouped"),
    "ids": ("id_codes.npy", "identified"),
}
# This leaves room for any number of later rows within int64.
MOST_INDICES = 2**62
MOST_FEATURES = np.iinfo(np.int64).max

Model = TypeVar("Model")


class SavedModel(NamedTuple):
    parameters: dict[str, Any]
    feature_names: list[str] | None
    contents: Index


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A model with a {type(value).__name__} parameter cannot be saved.")


def _add_labels(
    manifest: dict[str, Any], arrays: dict[str, Array], name: str, column: StoredColumn | None
) -> None:
    codes_member, flag = LABEL_COLUMNS[name]
    manifest |= {flag: column is not None, name: None, f"{name}_dtype": None}
    if column is None:
        return
    values, codes = column.values, column.codes
    if codes is None:
        values, codes = np.unique(values, return_inverse=True)
        codes = codes.astype(np.min_scalar_type(len(codes)))
    arrays[codes_member] = codes
    if values.dtype.hasobject:  # .npy would pickle them
        manifest[name] = list(map(json_labels.encode, values))
        manifest[f"{name}_dtype"] = values.dtype.kind
    else:
        arrays[f"{name}.npy"] = values


def _contents(saved_as: str, model: SavedModel) -> tuple[dict[str, Any], dict[str, Array]]:
    """The manifest, and the other members."""
    snapshot, columns = Snapshot.of(model.contents, "save"), stored_columns(model.contents)
    parameters = dict(model.parameters)
    if isinstance(weights := parameters.pop("class_weight", None), Mapping):
        weights = [[json_labels.encode(label), weight] for label, weight in weights.items()]
    manifest: dict[str, Any] = {
        "format": saved_as,
        "version": migrate.FORMAT,
        "parameters": parameters,
        "class_weight": weights,
        "feature_names": model.feature_names,
        "declared": columns["classes"].declared if "classes" in columns else [],
        "issued": snapshot.next_index,
        "sparse_features": snapshot.features if "offsets" in snapshot.rows else None,
    }
    arrays = {ROWS[name]: array for name, array in snapshot.rows.items()}
    for name in LABEL_COLUMNS:
        _add_labels(manifest, arrays, name, columns.get(name))
    manifest["attributes"] = []
    for name, column in columns.items():
        if name.startswith(ATTRIBUTE_PREFIX):
            arrays[ATTRIBUTE.format(len(manifest["attributes"]))] = column.values
            manifest["attributes"].append([name.removeprefix(ATTRIBUTE_PREFIX), column.is_zoned])
    if "targets" in columns:
        arrays[TARGETS] = columns["targets"].values
    if snapshot.indices is not None:
        arrays[INDICES] = snapshot.indices
        arrays[NEXT_INDEX] = np.array(snapshot.next_index, np.int64)
    return manifest, arrays


def _seal(archive: zipfile.ZipFile, manifest: dict[str, Any]) -> bytes:
    names = sorted(name for name in archive.namelist() if name.endswith(".npy"))
    headers = [description(archive, name) for name in names]
    text = json.dumps([manifest, headers], sort_keys=True, default=npy.dtype_to_descr)
    return hashlib.sha256(text.encode()).hexdigest().encode()


def write_model(path: str | os.PathLike[str], saved_as: str, model: SavedModel) -> None:
    parts = model.contents.segments("save").parts
    mapped_paths = filter(None, (mapped_path(part.store.rows.stored) for part in parts))
    manifest, arrays = _contents(saved_as, model)
    text = json.dumps(manifest, indent=1, default=_plain)
    if len(text) > MOST_TEXT_BYTES:
        raise ValueError(
            f"The model's ids and labels are over {MOST_TEXT_BYTES:,} bytes. Pickle it."
        )
    with replacing(path, mapped_paths) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)
        archive.writestr(MANIFEST, text)
        archive.writestr(SEAL, _seal(archive, json.loads(text)))


def _read_labels(
    archive: zipfile.ZipFile, manifest: dict[str, Any], name: str, count: int
) -> StoredColumn:
    if manifest[name] is None:
        values = read_array(archive, f"{name}.npy")
    else:
        decoded = np.fromiter(map(json_labels.decode, manifest[name]), object)
        if (dtype := np.dtype(manifest[f"{name}_dtype"])).kind not in "OT":
            raise ValueError(f"its {name} are listed, but not as objects or strings")
        values = decoded.astype(dtype)
    if values.ndim != 1 or not (values[1:] > values[:-1]).all() or (values != values).any():
        raise ValueError(f"its {name} are not a sorted list of different labels")
    codes = read_array(archive, LABEL_COLUMNS[name][0])
    if codes.shape != (count,) or codes.dtype.kind != "u" or (count and codes.max() >= len(values)):
        raise ValueError("its labels do not match its rows")
    if name == "ids":
        return StoredColumn(as_ids(values[codes], count))
    return StoredColumn(values, codes, tuple(manifest["declared"]) if name == "classes" else ())


def _read_columns(
    archive: zipfile.ZipFile, manifest: dict[str, Any], count: int
) -> dict[str, StoredColumn]:
    columns = {}
    for name, (codes_member, flag) in LABEL_COLUMNS.items():
        if manifest[flag]:
            columns[name] = _read_labels(archive, manifest, name, count)
        elif codes_member in archive.namelist():
            raise ValueError(f"its manifest leaves out its {name}")
    if manifest["format"] != FORMAT_PREFIX:
        targets = read_array(archive, TARGETS)
        fits = targets.ndim in (1, 2) and len(targets) == count and 0 not in targets.shape[1:]
        if not fits or targets.dtype != np.float64 or not np.isfinite(targets).all():
            raise ValueError("its targets do not match its rows")
        columns["targets"] = StoredColumn(targets)
    for number, (name, is_zoned) in enumerate(manifest["attributes"]):
        values = read_array(archive, ATTRIBUTE.format(number))
        if values.shape != (count,) or values.dtype.kind not in "iufmM":
            raise ValueError(f"its attribute {name!r} does not match its rows")
        values = read_quantities(values, count, f"its attribute {name!r}").values
        columns[ATTRIBUTE_PREFIX + name] = StoredColumn(values, is_zoned=bool(is_zoned))
    return columns


def _read_indices(archive: zipfile.ZipFile, manifest: dict[str, Any], count: int) -> Array | None:
    members, next_index = archive.namelist(), operator.index(manifest["issued"])
    if NEXT_INDEX in members and read_array(archive, NEXT_INDEX).tolist() != next_index:
        raise ValueError(f"its manifest and {NEXT_INDEX} disagree on how many indices were issued")
    if count == next_index and INDICES not in members:
        return None
    if INDICES not in members or not count < next_index <= MOST_INDICES:
        raise ValueError(f"its {count} rows cannot be what is left of {next_index} issued indices")
    indices = read_array(archive, INDICES)
    fits = indices.shape == (count,) and indices.dtype == np.int64
    if not fits or not (np.diff(indices, prepend=-1, append=next_index) > 0).all():
        raise ValueError(f"its indices do not match its rows, or the {next_index} that were issued")
    if NEXT_INDEX not in members and migrate.missing_record(manifest, indices) != next_index:
        raise ValueError(f"it lacks {NEXT_INDEX}, so nothing confirms how many indices were issued")
    return indices


class _OtherFormatError(Exception):
    """The file may be sound, but is not for this reader."""


def _read_manifest(archive: zipfile.ZipFile, saved_as: str) -> dict[str, Any]:
    manifest = json.loads(read_text(archive, MANIFEST))
    if not manifest["format"].startswith(FORMAT_PREFIX):
        raise ValueError(f"its format is {manifest['format']!r}")
    if manifest["version"] > migrate.FORMAT:
        raise _OtherFormatError(
            f"was saved in format {manifest['version']} by a newer knn_accel. This release "
            f"reads up to format {migrate.FORMAT}: upgrade it."
        )
    if (owner := manifest["format"]) != saved_as:
        raise _OtherFormatError(f"holds a {owner}. Open it with {owner}.load.")
    return manifest


def _read_archive(file: Any, archive: zipfile.ZipFile, saved_as: str, mmap: bool) -> SavedModel:
    check_sizes(file, archive)
    manifest = as_written = _read_manifest(archive, saved_as)
    present = {name: member for name, member in ROWS.items() if member in archive.namelist()}
    mapped = [member for name, member in present.items() if mmap and name != "offsets"]
    rows = {
        name: map_array(file, archive, member) if member in mapped else read_array(archive, member)
        for name, member in present.items()
    }
    count = len(rows["offsets"]) - 1 if "offsets" in rows else len(rows["rows"])
    manifest = migrate.newest_manifest(manifest, count)
    parameters, names = dict(manifest["parameters"]), manifest["feature_names"]
    if isinstance(weights := manifest["class_weight"], list):
        weights = {json_labels.decode(label): weight for label, weight in weights}
    if weights is not None:
        parameters["class_weight"] = weights

    features = manifest["sparse_features"] if "offsets" in rows else rows["rows"].shape[-1]
    if not 0 < operator.index(features) <= MOST_FEATURES:
        raise ValueError(f"its rows have {features} features")
    indices, next_index = _read_indices(archive, manifest, count), manifest["issued"]
    metric = parameters["metric"], parameters["p"]
    snapshot = Snapshot(rows, operator.index(features), metric, indices, next_index)
    segments = snapshot.restored(verifier(file, archive, mapped))
    if names is not None and (len(names) != features or set(map(type, names)) != {str}):
        raise ValueError("its feature names do not match its rows")
    if not mmap:
        segments.check_rows()
    columns = _read_columns(archive, manifest, count)
    needs_seal = SEAL in archive.namelist() or migrate.is_sealed(as_written)
    if needs_seal and read_text(archive, SEAL) != _seal(archive, as_written):
        raise ValueError("its manifest or an array's header has been edited")
    return SavedModel(parameters, names, restored_index(segments, columns, indices, next_index))


def read_model(
    path: str | os.PathLike[str], saved_as: str, mmap: bool, build: Callable[[SavedModel], Model]
) -> Model:
    """Read a saved model, and `build` it, which may find faults too. Nothing in it is run."""
    with Path(path).open("rb") as file:
        if file.read(1) == pickle.PROTO:
            raise ValueError(
                f"{path} is not a knn_accel model file, but looks like a pickle. If you trust it, "
                "open it with pickle.load or joblib.load, whichever wrote it."
            )
        try:
            with zipfile.ZipFile(file) as archive:
                return build(_read_archive(file, archive, saved_as, mmap))
        except _OtherFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage surfaces from zipfile, json and NumPy in many forms
            cause = str(error).rstrip(".")
            raise ValueError(
                f"{path} is not a knn_accel model, or is truncated or damaged: {cause}."
            ) from error
