"""Saved models: an uncompressed .npz archive with a JSON manifest (docs/large-jobs.md)."""

import json
import os
import shutil
import struct
import uuid
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from .arrays import Array
from .inputs.labels import Labels

FORMAT_NAME, FORMAT_VERSION = "knn_accel.KNN", 1
MANIFEST = "model.json"
# Stored first. A name of this length puts the values on a 64-byte boundary, for mapping.
ROWS = "train_rows.npy"
CLASSES, CODES = "classes.npy", "codes.npy"
# A zip member's local header, which ends with the lengths of its name and of its extra field.
LOCAL_HEADER = struct.Struct("<26xHH")


class StoredModel(NamedTuple):
    parameters: dict[str, Any]
    rows: Array
    magnitude: float
    labels: Labels | None
    feature_names: list[str] | None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A model with a {type(value).__name__} label or parameter cannot be saved.")


def _write_archive(file: Any, model: StoredModel) -> None:
    manifest = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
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
            manifest["classes"] = model.labels.classes.tolist()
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


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = npy.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is also what verifies the checksum
            raise ValueError(f"{name} is longer than its header says")
    return array


def _map_array(file: Any, member: zipfile.ZipInfo) -> Array:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its rows are compressed, so they cannot be mapped")
    file.seek(member.header_offset)
    start = file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), os.SEEK_CUR)
    npy.read_magic(file)
    shape, fortran, dtype = npy.read_array_header_2_0(file)
    size = file.tell() - start + dtype.itemsize * np.prod(shape, dtype=np.int64)
    if dtype.hasobject or size != member.file_size:
        raise ValueError("the header of its rows is wrong")
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C"))


def _read_labels(archive: zipfile.ZipFile, manifest: dict[str, Any], count: int) -> Labels:
    listed, kind = manifest["classes"], manifest["classes_dtype"]
    classes = _read_array(archive, CLASSES) if listed is None else np.array(listed, kind)
    codes = _read_array(archive, CODES)
    if codes.shape != (count,) or codes.dtype.kind != "u" or codes.max() >= len(classes):
        raise ValueError("its labels do not match its rows")
    return Labels(classes, codes)


class _NewerFormatError(Exception):
    pass


def _read_archive(file: Any, mmap: bool) -> StoredModel:
    with zipfile.ZipFile(file) as archive:
        manifest = json.loads(archive.read(MANIFEST))
        if manifest["format"] != FORMAT_NAME:
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > FORMAT_VERSION:
            raise _NewerFormatError(manifest["version"])
        rows = _map_array(file, archive.getinfo(ROWS)) if mmap else _read_array(archive, ROWS)
        if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "biuf":
            raise ValueError("its rows are not a table of numbers")
        return StoredModel(
            dict(manifest["parameters"]),
            rows,
            float(manifest["magnitude"]),
            _read_labels(archive, manifest, len(rows)) if manifest["labelled"] else None,
            manifest["feature_names"],
        )


def read_model(path: str | os.PathLike[str], mmap: bool) -> StoredModel:
    """Read a saved model. Nothing in the file is unpickled or run."""
    with Path(path).open("rb") as file:
        try:
            return _read_archive(file, mmap)
        except _NewerFormatError as error:
            raise ValueError(
                f"{path} was saved in format {error} by a newer knn_accel. This release reads up "
                f"to format {FORMAT_VERSION}: upgrade it."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # damage surfaces from zipfile, json and NumPy in many forms
            raise ValueError(
                f"{path} is not a knn_accel model, or is truncated or damaged: {error}."
            ) from error
