"""Saved models: an uncompressed .npz archive with a JSON manifest (docs/large-jobs.md)."""

import json
import math
import os
import pickle
import shutil
import struct
import uuid
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib import format as npy

from . import stored_labels
from .arrays import Array
from .inputs.labels import Labels

FORMAT_NAME, FORMAT_VERSION = "knn_accel.KNN", 2
MANIFEST = "model.json"
# Stored first. A name of this length puts the values on a 64-byte boundary, for mapping.
ROWS = "train_rows.npy"
CLASSES, CODES = "classes.npy", "codes.npy"
# A zip member's local header, which ends with the lengths of its name and of its extra field.
LOCAL_HEADER = struct.Struct("<26xHH")
# Deflate shrinks nothing by more than this.
MOST_COMPRESSION = 1032

Model = TypeVar("Model")


class StoredModel(NamedTuple):
    parameters: dict[str, Any]
    rows: Array
    magnitude: float
    labels: Labels | None
    feature_names: list[str] | None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A model with a {type(value).__name__} parameter cannot be saved.")


def _write_archive(file: Any, model: StoredModel) -> None:
    manifest = {
        "format": FORMAT_NAME,
        "version": 1,
        "parameters": model.parameters,
        "magnitude": model.magnitude,
        "feature_names": model.feature_names,
        "labelled": model.labels is not None,
        "classes": None,
        "classes_dtype": None,
    }
    arrays = {ROWS: model.rows}
    if model.labels:
        arrays[CODES] = model.labels.codes
        if model.labels.classes.dtype.hasobject:  # .npy would pickle them
            listed = manifest["classes"] = list(map(stored_labels.encode, model.labels.classes))
            if any(isinstance(label, dict) for label in listed):
                manifest["version"] = 2
            manifest["classes_dtype"] = model.labels.classes.dtype.kind
        else:
            arrays[CLASSES] = model.labels.classes
    text = json.dumps(manifest, indent=1, default=_plain)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)
        archive.writestr(MANIFEST, text)


def write_model(path: str | os.PathLike[str], model: StoredModel) -> None:
    """Write beside `path`, then replace it in one step, so that a failure leaves it as it was."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save a model over {path}, which is not a regular file.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            _write_archive(file, model)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _read_header(file: Any, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, order and dtype of the array at the file's position, if they fit its member."""
    start = file.tell()
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, fortran, dtype = read(file)
    if (
        dtype.hasobject
        or file.tell() - start + dtype.itemsize * math.prod(shape) != member.file_size
    ):
        raise ValueError(f"the header of {member.filename} is wrong")
    return shape, fortran, dtype


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        _read_header(member, archive.getinfo(name))
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)  # reaching the end verifies the checksum


def _map_array(file: Any, member: zipfile.ZipInfo) -> Array:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its rows are compressed, so they cannot be mapped")
    file.seek(member.header_offset)
    file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), os.SEEK_CUR)
    shape, fortran, dtype = _read_header(file, member)
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C"))


def _read_labels(archive: zipfile.ZipFile, manifest: dict[str, Any], count: int) -> Labels:
    listed, kind = manifest["classes"], manifest["classes_dtype"]
    classes = (
        _read_array(archive, CLASSES)
        if listed is None
        else np.array(list(map(stored_labels.decode, listed)), kind)
    )
    if classes.ndim != 1 or not (classes[1:] > classes[:-1]).all() or classes[0] != classes[0]:
        raise ValueError("its classes are not a sorted list of different labels")
    codes = _read_array(archive, CODES)
    if codes.shape != (count,) or codes.dtype.kind != "u" or codes.max() >= len(classes):
        raise ValueError("its labels do not match its rows")
    return Labels(classes, codes)


class _NewerFormatError(Exception):
    pass


def _read_archive(file: Any, mmap: bool) -> StoredModel:
    with zipfile.ZipFile(file) as archive:
        size = os.fstat(file.fileno()).st_size
        if any(
            m.file_size > (MOST_COMPRESSION if m.compress_type else 1) * size
            for m in archive.infolist()
        ):
            raise ValueError("it is too short for what it lists")
        manifest = json.loads(archive.read(MANIFEST))
        if manifest["format"] != FORMAT_NAME:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > FORMAT_VERSION:
            raise _NewerFormatError(manifest["version"])
        rows = _map_array(file, archive.getinfo(ROWS)) if mmap else _read_array(archive, ROWS)
        if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "biuf":
            raise ValueError("its rows are not a table of numbers")
        names = manifest["feature_names"]
        if names is not None and [type(name) for name in names] != [str] * rows.shape[1]:
            raise ValueError("its feature names do not match its rows")
        return StoredModel(
            dict(manifest["parameters"]),
            rows,
            float(manifest["magnitude"]),
            _read_labels(archive, manifest, len(rows)) if manifest["labelled"] else None,
            names,
        )


def read_model(
    path: str | os.PathLike[str], mmap: bool, build: Callable[[StoredModel], Model]
) -> Model:
    """Read a saved model, and `build` it, which may find faults too. Nothing in it is run."""
    with Path(path).open("rb") as file:
        if file.read(1) == pickle.PROTO:
            raise ValueError(
                f"{path} is not a knn_accel model file, but looks like a pickle. If you trust it, "
                "open it with pickle.load or joblib.load, whichever wrote it."
            )
        try:
            return build(_read_archive(file, mmap))
        except _NewerFormatError as error:
            raise ValueError(
                f"{path} was saved in format {error} by a newer knn_accel. This release reads up "
                f"to format {FORMAT_VERSION}: upgrade it."
            ) from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage surfaces from zipfile, json and NumPy in many forms
            cause = str(error).rstrip(".")
            raise ValueError(
                f"{path} is not a knn_accel model, or is truncated or damaged: {cause}."
            ) from error
