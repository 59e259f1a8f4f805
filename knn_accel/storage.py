"""Saved models: an uncompressed .npz archive with a JSON manifest (docs/large-jobs.md)."""

import errno
import functools
import json
import math
import operator
import os
import pickle
import shutil
import stat
import struct
import uuid
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import psutil
from numpy.lib import format as npy

from . import stored_labels
from .arrays import Array, spans
from .inputs.ids import as_ids
from .inputs.labels import Labels
from .inputs.rows import Rows
from .inputs.sparse import SparseRows

# A file names the class that saved it.
FORMAT_PREFIX, FORMAT_VERSION = "knn_accel.KNN", 5
MANIFEST = "model.json"
# Stored first. A name of this length puts the values on a 64-byte boundary, for mapping.
ROWS = "train_rows.npy"
# Of sparse rows, that holds the values, and these their columns and where each row starts.
COLUMNS, OFFSETS = "train_columns.npy", "train_offsets.npy"
INDICES = "indices.npy"
TARGETS = "targets.npy"
# A second record of `issued`, which the indices alone do not fix. Format 2 may lack it.
ISSUED = "issued.npy"
# The names, in the manifest and the archive, of some labels and of each row's code.
LABELS, GROUPS = ("classes", "codes"), ("groups", "group_codes")
IDS = ("ids", "id_codes")
# A zip member's local header, which ends with the lengths of its name and of its extra field.
LOCAL_HEADER = struct.Struct("<26xHH")
WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
# Deflate shrinks nothing by more than this.
MOST_COMPRESSION = 1032
# Labels take a byte or so for each index, even a removed one, so no real model has had more.
MOST_ISSUED = 2**36
# Without ISSUED, at most this many rows are believed to have been removed after the last one left.
MOST_UNRECORDED = 10**8
# A checksum is taken this many bytes at a time, so that Ctrl-C is prompt.
CHECKSUM_BYTES = 2**24

Model = TypeVar("Model")


class StoredColumns(NamedTuple):
    """What a model has for each of its living rows."""

    labels: Labels | None = None
    declared: Sequence[int] = ()
    """The codes of the classes that stay even with no rows."""
    targets: Array | None = None
    groups: Labels | None = None
    ids: Array | None = None


class StoredModel(NamedTuple):
    parameters: dict[str, Any]
    rows: Rows
    feature_names: list[str] | None
    indices: Array | None
    """The rows' indices, if any of the `issued` have been removed."""
    issued: int
    columns: StoredColumns
    verify: Callable[[], None] | None = None
    """For mapped rows, what raises if they are damaged. It reads them all."""


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"A model with a {type(value).__name__} parameter cannot be saved.")


def _add_labels(
    manifest: dict[str, Any],
    arrays: dict[str, Array],
    labels: Labels | None,
    names: tuple[str, str],
) -> None:
    name, codes = names
    manifest[name] = manifest[f"{name}_dtype"] = None
    if labels:
        arrays[f"{codes}.npy"] = labels.codes
        if labels.classes.dtype.hasobject:  # .npy would pickle them
            manifest[name] = list(map(stored_labels.encode, labels.classes))
            manifest[f"{name}_dtype"] = labels.classes.dtype.kind
        else:
            arrays[f"{name}.npy"] = labels.classes


def _write_archive(file: Any, saved_as: str, model: StoredModel) -> None:
    parameters, columns = dict(model.parameters), model.columns
    if isinstance(weights := parameters.pop("class_weight", None), Mapping):
        weights = [[stored_labels.encode(label), weight] for label, weight in weights.items()]
    manifest: dict[str, Any] = {
        "format": saved_as,
        "version": FORMAT_VERSION,
        "parameters": parameters,
        "feature_names": model.feature_names,
        "labelled": columns.labels is not None,
        "grouped": columns.groups is not None,
        "identified": columns.ids is not None,
        "class_weight": weights,
        "declared": list(columns.declared),
        "issued": model.issued,
    }
    rows = model.rows
    if isinstance(rows, SparseRows):
        arrays = {ROWS: rows.data, COLUMNS: rows.columns, OFFSETS: rows.offsets}
    else:
        arrays = {ROWS: rows.to_array()}
    _add_labels(manifest, arrays, columns.labels, LABELS)
    _add_labels(manifest, arrays, columns.groups, GROUPS)
    if model.indices is not None:
        arrays[INDICES] = model.indices
        arrays[ISSUED] = np.array(model.issued, np.int64)
    if columns.ids is not None:
        sorted_ids, codes = np.unique(columns.ids, return_inverse=True)
        codes = codes.astype(np.min_scalar_type(len(codes)))
        _add_labels(manifest, arrays, Labels(sorted_ids, codes), IDS)
    if columns.targets is not None:
        arrays[TARGETS] = columns.targets
    if rows.is_sparse:
        manifest["sparse_features"] = rows.features
    text = json.dumps(manifest, indent=1, default=_plain)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(2, 0), allow_pickle=False)
        archive.writestr(MANIFEST, text)


def refuse_mapped_file(path: str | os.PathLike[str], mapped_paths: Sequence[str]) -> None:
    """A model may replace the file that it was loaded from, but not a file of the user's rows."""
    if not Path(path).is_file():
        return
    with Path(path).open("rb") as file:
        is_array = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    is_mapped = any(Path(each).exists() and Path(each).samefile(path) for each in mapped_paths)
    if is_array or (is_mapped and not zipfile.is_zipfile(path)):
        raise ValueError(
            f"Cannot save a model over {path}, which holds an array. Use another name."
        )


def write_model(path: str | os.PathLike[str], saved_as: str, model: StoredModel) -> None:
    """Write beside `path`, then replace it in one step, so that a failure leaves it as it was."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot save a model over {path}, which is not a regular file.")
    # A rename asks only the folder for permission, and root is refused nothing.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & WRITABLE):
        raise PermissionError(errno.EACCES, "The file is read-only", os.fspath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, partial)
            _write_archive(file, saved_as, model)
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


def _seek_to(file: Any, member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its rows are compressed, so they cannot be mapped")
    file.seek(member.header_offset)
    return int(file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), os.SEEK_CUR))


def _map_array(file: Any, member: zipfile.ZipInfo) -> Array:
    _seek_to(file, member)
    shape, fortran, dtype = _read_header(file, member)
    if not math.prod(shape):  # every row was removed, and nothing can be mapped
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", file.tell(), shape, "F" if fortran else "C"))


def _verify_checksums(members: Sequence[tuple[zipfile.ZipInfo, Array]]) -> None:
    for member, content in members:
        checksum = 0
        for span in spans(len(content), CHECKSUM_BYTES):
            checksum = zlib.crc32(content[span].data, checksum)
        if checksum != member.CRC:
            raise ValueError(f"The checksum of {member.filename} in its file is wrong.")


def _verifier(file: Any, archive: zipfile.ZipFile) -> Callable[[], None]:
    """It maps the rows now, as the file may have been replaced by the time that it is called."""
    members = [each for each in archive.infolist() if each.filename in (ROWS, COLUMNS)]
    mapped = [
        (each, np.memmap(file, np.uint8, "r", _seek_to(file, each), each.file_size))
        for each in members
    ]
    return functools.partial(_verify_checksums, mapped)


def _read_rows(file: Any, archive: zipfile.ZipFile, manifest: dict[str, Any], mmap: bool) -> Rows:
    def read(name: str) -> Array:
        return _map_array(file, archive.getinfo(name)) if mmap else _read_array(archive, name)

    values = read(ROWS)
    if "sparse_features" in manifest:
        features = operator.index(manifest["sparse_features"])
        return SparseRows.restored(values, read(COLUMNS), _read_array(archive, OFFSETS), features)
    if values.ndim != 2 or not values.shape[1] or values.dtype.kind not in "biuf":
        raise ValueError("its rows are not a table of numbers")
    return Rows(values)


def _read_labels(
    archive: zipfile.ZipFile,
    manifest: dict[str, Any],
    count: int,
    names: tuple[str, str],
    listed: bool,
) -> Labels | None:
    """The labels under `names`, if the manifest has `listed` them."""
    name = names[0]
    if not listed:
        if f"{names[1]}.npy" in archive.namelist():
            raise ValueError(f"its manifest leaves out its {name}")
        return None
    if manifest[name] is None:
        classes = _read_array(archive, f"{name}.npy")
    else:
        decoded = np.fromiter(map(stored_labels.decode, manifest[name]), object)
        classes = decoded.astype(manifest[f"{name}_dtype"])
    if classes.ndim != 1 or not (classes[1:] > classes[:-1]).all() or (classes != classes).any():
        raise ValueError(f"its {name} are not a sorted list of different labels")
    codes = _read_array(archive, f"{names[1]}.npy")
    if (
        codes.shape != (count,)
        or codes.dtype.kind != "u"
        or (count and codes.max() >= len(classes))
    ):
        raise ValueError("its labels do not match its rows")
    return Labels(classes, codes)


def _read_indices(archive: zipfile.ZipFile, count: int, issued: int, version: int) -> Array | None:
    members = archive.namelist()
    if ISSUED in members and _read_array(archive, ISSUED).tolist() != issued:
        raise ValueError(f"its manifest and {ISSUED} disagree on how many indices were issued")
    if count == issued > 0 and INDICES not in members:
        return None
    if INDICES not in members or not count < issued <= MOST_ISSUED:
        raise ValueError(f"its {count} rows cannot be what is left of {issued} issued indices")
    indices = _read_array(archive, INDICES)
    rising = indices.shape == (count,) and (np.diff(indices, prepend=-1, append=issued) > 0).all()
    if indices.dtype != np.int64 or not rising:
        raise ValueError(f"its indices do not match its rows, or the {issued} that were issued")
    removed_last = issued - 1 - int(indices.max(initial=-1))
    if ISSUED not in members and (version > 2 or removed_last > MOST_UNRECORDED):
        raise ValueError(
            f"it lacks {ISSUED}, so nothing confirms that {issued} indices were issued"
        )
    return indices


def _check_room_for_labels(model: StoredModel) -> None:
    """Refuse an `issued` whose labels could not be held: a model has a code for each index."""
    columns = model.columns
    arrays = [each.codes for each in (columns.labels, columns.groups) if each]
    arrays += [each for each in (columns.targets, columns.ids) if each is not None]
    code_bytes = sum(each.itemsize * math.prod(each.shape[1:]) for each in arrays)
    if model.indices is not None and model.issued * code_bytes > psutil.virtual_memory().total:
        raise ValueError(
            f"it claims {model.issued} issued indices for {model.rows.count} rows, and their "
            "labels would not fit in this machine's memory"
        )


def _read_targets(archive: zipfile.ZipFile, count: int) -> Array:
    targets = _read_array(archive, TARGETS)
    fits = targets.ndim in (1, 2) and len(targets) == count and 0 not in targets.shape[1:]
    if not fits or targets.dtype != np.float64 or not np.isfinite(targets).all():
        raise ValueError("its targets do not match its rows")
    return targets


def _read_columns(archive: zipfile.ZipFile, manifest: dict[str, Any], count: int) -> StoredColumns:
    ids = _read_labels(archive, manifest, count, IDS, manifest.get("identified", False))
    return StoredColumns(
        _read_labels(archive, manifest, count, LABELS, manifest["labelled"]),
        manifest.get("declared", []),
        None if manifest["format"] == FORMAT_PREFIX else _read_targets(archive, count),
        _read_labels(archive, manifest, count, GROUPS, manifest.get("grouped", False)),
        as_ids(ids.classes[ids.codes], count) if ids else None,
    )


class _OtherFormatError(Exception):
    """The file may be sound, but is not for this reader."""


def _read_archive(file: Any, saved_as: str, mmap: bool) -> StoredModel:
    with zipfile.ZipFile(file) as archive:
        size = os.fstat(file.fileno()).st_size
        if any(
            m.file_size > (MOST_COMPRESSION if m.compress_type else 1) * size
            for m in archive.infolist()
        ):
            raise ValueError("it is too short for what it lists")
        manifest = json.loads(archive.read(MANIFEST))
        if not manifest["format"].startswith(FORMAT_PREFIX):
            raise ValueError(f"its format is {manifest['format']!r}")
        if manifest["version"] > FORMAT_VERSION:
            raise _OtherFormatError(
                f"was saved in format {manifest['version']} by a newer knn_accel. This release "
                f"reads up to format {FORMAT_VERSION}: upgrade it."
            )
        if (owner := manifest["format"]) != saved_as:
            raise _OtherFormatError(f"holds a {owner}. Open it with {owner}.load.")
        rows = _read_rows(file, archive, manifest, mmap)
        names = manifest["feature_names"]
        if names is not None and (len(names) != rows.features or set(map(type, names)) != {str}):
            raise ValueError("its feature names do not match its rows")
        parameters, count = dict(manifest["parameters"]), rows.count
        if isinstance(weights := manifest.get("class_weight"), list):
            weights = {stored_labels.decode(label): weight for label, weight in weights}
        issued = operator.index(manifest.get("issued", count))
        return StoredModel(
            parameters if weights is None else parameters | {"class_weight": weights},
            rows,
            names,
            _read_indices(archive, count, issued, manifest["version"]),
            issued,
            _read_columns(archive, manifest, count),
            _verifier(file, archive) if mmap else None,
        )


def read_model(
    path: str | os.PathLike[str], saved_as: str, mmap: bool, build: Callable[[StoredModel], Model]
) -> Model:
    """Read a saved model, and `build` it, which may find faults too. Nothing in it is run."""
    with Path(path).open("rb") as file:
        if file.read(1) == pickle.PROTO:
            raise ValueError(
                f"{path} is not a knn_accel model file, but looks like a pickle. If you trust it, "
                "open it with pickle.load or joblib.load, whichever wrote it."
            )
        try:
            stored = _read_archive(file, saved_as, mmap)
            _check_room_for_labels(stored)
            return build(stored)
        except _OtherFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # damage surfaces from zipfile, json and NumPy in many forms
            cause = str(error).rstrip(".")
            raise ValueError(
                f"{path} is not a knn_accel model, or is truncated or damaged: {cause}."
            ) from error
