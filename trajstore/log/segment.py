"""Reading one segment. An incomplete last frame is ignored. Damage is reported, and the frames after it are read."""

from __future__ import annotations

import errno
import os
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from trajstore.log.frames import HEADER_SIZE, MAGIC, Frame, parse_header

_SEARCH_BYTES = 1 << 20


class Damage(NamedTuple):
    segment: str
    offset: int
    cause: str

    def __str__(self) -> str:
        return f"log/{self.segment} at offset {self.offset}: {self.cause}"


def _stale_as_missing(error: OSError, path: str | Path) -> OSError:
    """Over NFS, another host can remove a file that is open here."""
    if error.errno == errno.ESTALE:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return error


def fresh_status(path: str) -> os.stat_result:
    """An up-to-date `stat`. NFS answers `stat` from a cache that may be a minute old, but asks the server on `open`."""
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)
    except OSError as error:
        raise _stale_as_missing(error, path) from None


def read_segment(path: Path, offset: int = 0) -> Generator[Frame | Damage, None, None]:
    """The intact frames and the damaged places from `offset` to where the file ended when it was opened."""
    try:
        yield from _read(path, offset)
    except OSError as error:
        raise _stale_as_missing(error, path) from None


def _read(path: Path, offset: int) -> Generator[Frame | Damage, None, None]:
    name = path.name
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(offset)
        while offset + HEADER_SIZE <= size:
            header = parse_header(file.read(HEADER_SIZE))
            if header is None:
                found = _next_header(file, offset + 1)
                if found is None and _only_zeros(file, offset):
                    return  # Space that a crash left allocated but unwritten.
                yield Damage(name, offset, "the frame header fails its checksum")
                if found is None:
                    return
                offset = file.seek(found)
                continue
            end = offset + HEADER_SIZE + header.size
            if end > size:
                return
            body = file.read(header.size)
            if crc32(body) == header.checksum:
                yield Frame(header, body, name, offset)
            else:
                yield Damage(name, offset, f"the frame body ({header.size:,} bytes) fails its checksum")
            offset = end


def end_of(frame: Frame) -> int:
    return frame.offset + HEADER_SIZE + frame.header.size


def _next_header(file: BinaryIO, offset: int) -> int | None:
    while True:
        file.seek(offset)
        data = file.read(_SEARCH_BYTES + HEADER_SIZE)
        index = data.find(MAGIC)
        while index >= 0:
            if parse_header(data[index : index + HEADER_SIZE]):
                return offset + index
            index = data.find(MAGIC, index + 1)
        if len(data) <= _SEARCH_BYTES:
            return None
        offset += _SEARCH_BYTES


def _only_zeros(file: BinaryIO, offset: int) -> bool:
    file.seek(offset)
    return not any(data.strip(b"\0") for data in iter(lambda: file.read(_SEARCH_BYTES), b""))
