"""Replacing a file in one step, so that a failure leaves it as it was."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def _refuse_precious(target: Path, path: str, mapped_paths: Iterable[str]) -> None:
    """A model may replace the file that it was loaded from, but not a file of the user's rows."""
    if not target.is_file():
        raise ValueError(f"Cannot save a model over {path}, which is not a regular file.")
    # A rename asks only the folder for permission, and root is refused nothing.
    if not (os.access(target, os.W_OK) and target.stat().st_mode & WRITABLE):
        raise PermissionError(errno.EACCES, "The file is read-only", path)
    with target.open("rb") as file:
        is_array = file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX
    is_mapped = any(Path(each).exists() and target.samefile(each) for each in mapped_paths)
    if is_array or (is_mapped and not zipfile.is_zipfile(target)):
        raise ValueError(
            f"Cannot save a model over {path}, which holds an array. Use another name."
        )


def _copy_attributes(source: Path, copy: Path) -> None:
    """The mode and extended attributes, and as much of the owner as this user may give away."""
    status = source.stat()
    for owner in ((-1, status.st_gid), (status.st_uid, -1)) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(copy, *owner)
    shutil.copystat(source, copy)


def _sync_folder(folder: Path) -> None:
    """So that a rename outlasts a power cut. Windows and some file systems do not allow it."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], mapped_paths: Iterable[str]) -> Iterator[Any]:
    """A new file beside `path`, which takes its name once it has been written."""
    target = Path(path).resolve()
    if target.exists():
        _refuse_precious(target, os.fspath(path), mapped_paths)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb+") as file:
            if target.is_file():
                _copy_attributes(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
        _sync_folder(target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        partial.unlink(missing_ok=True)
