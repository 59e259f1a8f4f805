"""Reading or mapping the arrays in a zip archive, whose sizes and headers are not trusted."""

import functools
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..arrays import Array, spans

# A zip member's local header, which ends with the lengths of its name and of its extra field.
LOCAL_HEADER = struct.Struct("<26xHH")
# Deflate shrinks nothing by more than this.
MOST_COMPRESSION = 1032
# No array is longer than this on any axis, even if another axis makes it empty.
MOST_LENGTH = 2**40
# Parsed text takes many times its size. So it is limited, and more so if it is compressed.
MOST_TEXT_BYTES, MOST_TEXT_COMPRESSION, SHORT_TEXT_BYTES = 2**32, 20, 2**20
# A checksum is taken this many bytes at a time, so that Ctrl-C is prompt.
CHECKSUM_BYTES = 2**24


def check_sizes(file: Any, archive: zipfile.ZipFile) -> None:
    size = os.fstat(file.fileno()).st_size
    for member in archive.infolist():
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename} is compressed by another method than deflate")
        if member.file_size > (MOST_COMPRESSION if member.compress_type else 1) * size:
            raise ValueError("it is too short for what it lists")


def _read_header(file: Any, member: zipfile.ZipInfo) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, order and dtype of the array at the file's position, if they fit its member."""
    start = file.tell()
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, fortran, dtype = read(file)
    size = file.tell() - start + dtype.itemsize * math.prod(shape)
    is_plain = dtype.itemsize and not dtype.hasobject and all(0 <= n <= MOST_LENGTH for n in shape)
    if not is_plain or size != member.file_size:
        raise ValueError(f"the header of {member.filename} is wrong")
    return shape, fortran, dtype


def read_text(archive: zipfile.ZipFile, name: str) -> bytes:
    member = archive.getinfo(name)
    if member.file_size > MOST_TEXT_BYTES:
        raise ValueError(f"{name} is over {MOST_TEXT_BYTES:,} bytes")
    if member.file_size > SHORT_TEXT_BYTES + MOST_TEXT_COMPRESSION * member.compress_size:
        raise ValueError(f"{name} is compressed to under 1/{MOST_TEXT_COMPRESSION} of its size")
    with archive.open(name) as file:
        return file.read(member.file_size)  # which inflates no more than the size that it claims


def description(archive: zipfile.ZipFile, name: str) -> tuple[Any, ...]:
    """An array's name, and what its header says."""
    with archive.open(name) as member:
        return name, *_read_header(member, archive.getinfo(name))


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        _read_header(member, archive.getinfo(name))
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)  # reaching the end verifies the checksum


def _seek_to(file: Any, member: zipfile.ZipInfo) -> int:
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("its rows are compressed, so they cannot be mapped")
    file.seek(member.header_offset)
    return int(file.seek(sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))), os.SEEK_CUR))


def map_array(file: Any, archive: zipfile.ZipFile, name: str) -> Array:
    member = archive.getinfo(name)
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


def verifier(file: Any, archive: zipfile.ZipFile, names: Iterable[str]) -> Callable[[], None]:
    """It maps the rows now, as the file may have been replaced by the time that it is called."""
    members = map(archive.getinfo, names)
    mapped = [
        (each, np.memmap(file, np.uint8, "r", _seek_to(file, each), each.file_size))
        for each in members
    ]
    return functools.partial(_verify_checksums, mapped)
