"""Finding one frame by its address, in its writer's segment or in whichever pack it has been copied to."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path

from trajstore.errors import StorageError, reason
from trajstore.log.frames import HEADER_SIZE, Frame, parse_header
from trajstore.log.reader import list_segments
from trajstore.log.segment import read_segment

_Key = tuple[bytes, int]


class FrameFinder:
    """An index from frame addresses to file offsets, built on demand by reading each frame header once.

    Segments are append-only, so an offset stays valid for as long as its file exists.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._places: dict[_Key, tuple[tuple[str, int], ...]] = {}
        self._scanned: dict[str, int] = {}

    def find(self, address: str) -> Frame:
        writer, _, number = address.partition(":")
        key = bytes.fromhex(writer), int(number)
        try:
            frame = self._read(key)
            listed: list[str] | None = None
            while frame is None and (names := sorted(list_segments(self._folder))) != listed:
                listed = names  # A compaction may move the frame during the search, which changes the listing.
                for name in sorted(names, key=lambda name: writer not in name):
                    try:
                        self._scan(name)
                    except OSError as error:
                        if error.errno not in (errno.ENOENT, errno.ESTALE):  # Both mean that it has been compacted.
                            raise
                    if (frame := self._read(key)) is not None:
                        break
        except OSError as error:
            raise StorageError(f"cannot read the log in {self._folder}: {reason(error)}") from error
        if frame is None:
            raise StorageError(f"frame {address} of {self._folder} is damaged or missing; run `trajstore verify`")
        return frame

    def _read(self, key: _Key) -> Frame | None:
        for name, offset in self._places.get(key, ()):
            items = read_segment(self._folder / name, offset)
            with contextlib.suppress(FileNotFoundError), contextlib.closing(items):
                item = next(items, None)
                if isinstance(item, Frame) and (item.header.writer, item.header.sequence) == key:
                    return item
        return None

    def _scan(self, name: str) -> None:
        offset = self._scanned.get(name, 0)
        with open(self._folder / name, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            while offset + HEADER_SIZE <= size:
                header = parse_header(os.pread(file.fileno(), HEADER_SIZE, offset))
                if header is None:  # Damage: go on from the next intact frame.
                    with contextlib.closing(read_segment(self._folder / name, offset)) as items:
                        frame = next((item for item in items if isinstance(item, Frame)), None)
                    if frame is None:
                        break
                    header, offset = frame.header, frame.offset
                end = offset + HEADER_SIZE + header.size
                if end > size:
                    break
                key = header.writer, header.sequence
                self._places[key] = (*self._places.get(key, ()), (name, offset))
                offset = self._scanned[name] = end
