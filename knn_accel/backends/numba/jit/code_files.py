"""Files of object code: those that ship in the package, and those in the user's cache.

A file is the code and then a *seal*, so tools that audit a wheel still read it as an object file.
The seal is a hash of the code together with its key, so one comparison refuses a file that is
damaged, or is for other sources, another platform or another CPU.
"""

import contextlib
import hashlib
import os
import uuid
from importlib import resources
from pathlib import Path
from typing import NamedTuple

SHIPPED_FOLDER = "compiled"
SEAL_BYTES = hashlib.sha256().digest_size
# Of the fingerprint, in the name of a cached file.
NAME_DIGITS = 16


class Key(NamedTuple):
    fingerprint: str
    level: str
    """One of `machine.LEVELS`."""

    @property
    def shipped_name(self) -> str:
        return f"{self.level}.bin"


def _seal(key: Key, code: bytes) -> bytes:
    return hashlib.sha256(" ".join(key).encode() + code).digest()


def _unsealed(key: Key, contents: bytes) -> bytes | None:
    code, seal = contents[:-SEAL_BYTES], contents[-SEAL_BYTES:]
    return code if seal == _seal(key, code) else None


def _cache_path(key: Key) -> Path:
    if numba_folder := os.environ.get("NUMBA_CACHE_DIR"):
        folder = Path(numba_folder, "knn_accel")
    else:
        import platformdirs  # an installed package never needs it

        folder = platformdirs.user_cache_path("knn_accel", appauthor=False)
    return folder / f"{key.fingerprint[:NAME_DIGITS]}-{key.level}.bin"


def read_shipped(key: Key) -> bytes | None:
    try:
        file = resources.files(__package__) / SHIPPED_FOLDER / key.shipped_name
        return _unsealed(key, file.read_bytes())
    except Exception:  # missing or damaged, which a zip reports in many forms
        return None


def read_cached(key: Key) -> bytes | None:
    try:
        return _unsealed(key, _cache_path(key).read_bytes())
    except (OSError, RuntimeError):  # the second, if the user has no home
        return None


def write(path: Path, key: Key, code: bytes) -> None:
    """Other processes see the whole file or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(code + _seal(key, code))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_cached(key: Key, code: bytes) -> None:
    """With no writable folder, or a full disk, the code just stays uncached."""
    with contextlib.suppress(OSError, RuntimeError):
        write(_cache_path(key), key, code)
