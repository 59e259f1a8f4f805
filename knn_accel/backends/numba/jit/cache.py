"""Numba's disk cache, made safe against damaged files, full disks and racing processes."""

import contextlib
import pickle
import zlib
from typing import Any

from numba.core import caching, serialize


class _CheckedFiles:
    """Each entry holds its own key and a checksum. Whatever cannot be read is compiled again.

    Numba numbers a function's entries as they come, so a failed write, or two processes at once,
    could otherwise leave one signature's code under another's key.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        try:
            checksum, payload = self._files.load(key)
            own_key, data = pickle.loads(payload) if zlib.crc32(payload) == checksum else (0, 0)
        except Exception:  # none yet, or damage, which unpickling reports in many forms
            return None
        return data if own_key == key else None

    def save(self, key: Any, data: Any) -> None:
        payload = serialize.dumps((key, data))
        with contextlib.suppress(OSError):
            try:
                self._files.save(key, (zlib.crc32(payload), payload))
            except Exception:  # perhaps a damaged index
                self.flush()
                self._files.save(key, (zlib.crc32(payload), payload))


def disk_cache(function: Any) -> Any:
    try:
        cache = caching.FunctionCache(function)
    except RuntimeError:  # no cache folder is writable
        return caching.NullCache()
    cache._cache_file = _CheckedFiles(cache._cache_file)
    return cache
