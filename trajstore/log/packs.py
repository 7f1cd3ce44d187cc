"""Merging and compaction. Both copy frames into packs: segments with many writers' frames, published by a rename.

A frame keeps its writer id and sequence number wherever it is copied, and readers skip duplicates. So merging and
compacting need no lock, can be repeated, and lose nothing if they are killed.
"""

from __future__ import annotations

import contextlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from trajstore.errors import NewerFormatError, NotFoundError, StorageError, reason
from trajstore.log import frames
from trajstore.log.disk import Disk, draft_for, remove_abandoned_drafts
from trajstore.log.frames import Frame
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader, list_segments
from trajstore.log.segment import end_of, read_segment
from trajstore.log.writer import segment_name

PACK_BYTES = 256 << 20
SMALL_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20


@dataclass
class Merged:
    events: int = 0
    damage: list[str] = field(default_factory=list)


@dataclass
class Compacted:
    packed: int = 0
    packs: int = 0
    unfinished: int = 0
    damage: list[str] = field(default_factory=list)


def merge(layout: Layout, others: list[Layout], disk: Disk) -> Merged:
    """Copy the frames that this log lacks. The other stores are only read, and may be in use."""
    for other in others:
        if not other.exists():
            raise NotFoundError(f"there is no store at {other.root}")
        other.check_version()
    merged = Merged()
    with _storage_errors("merge into", layout):
        seen = Position()
        holders = {frame.segment for frame in LogReader(layout.log, seen).frames()}
        for name in holders:  # A frame counts as present only once it is on disk, and `cp` does not sync.
            with contextlib.suppress(FileNotFoundError):  # A compaction has moved its frames to a synced pack.
                disk.sync_path(layout.log / name)
        disk.sync_path(layout.log)

        def missing(reader: LogReader) -> Iterator[Frame]:
            for frame in reader.frames():
                if seen.add_frame(frame.header.writer, frame.header.sequence):
                    # Decoding raises on a newer trajstore's event, before it is copied.
                    merged.events += len(frame.events())
                    yield frame

        for other in others:
            reader = LogReader(other.log, Position())
            pending = missing(reader)
            try:
                while _write_pack(layout.log, _up_to(PACK_BYTES, pending), disk):
                    pass
            except NewerFormatError as error:
                raise NewerFormatError(f"{other.root}/{error}") from None
            merged.damage += [f"{other.root}/{place}" for place in reader.damage()]
    return merged


def compact(layout: Layout, disk: Disk) -> Compacted:
    """Pack the small finished segments. An unfinished segment is left alone, as its writer may still be running."""
    result = Compacted()
    with _storage_errors("compact", layout):
        remove_abandoned_drafts(layout.log, disk, locked=False)
        groups: list[list[Path]] = [[]]
        room = PACK_BYTES
        for name in sorted(list_segments(layout.log)):
            with contextlib.suppress(FileNotFoundError):  # Another compaction has already packed this segment.
                path = layout.log / name
                size = path.stat().st_size
                if size < SMALL_BYTES and _is_finished(path, size, result):
                    if size > room:
                        groups.append([])
                        room = PACK_BYTES
                    groups[-1].append(path)
                    room -= size
        for group in groups:
            if len(group) > 1:
                copied: list[Path] = []
                result.packs += _write_pack(layout.log, _frames_of(group, copied), disk)
                for path in copied:
                    disk.remove(path)
                result.packed += len(copied)
        disk.sync_path(layout.log)
    return result


def _is_finished(path: Path, size: int, result: Compacted) -> bool:
    last = None
    for item in read_segment(path):
        if not isinstance(item, Frame):
            result.damage.append(str(item))
            return False
        last = item
    finished = last is not None and bool(last.header.flags & frames.LAST) and end_of(last) == size
    result.unfinished += not finished
    return finished


def _frames_of(paths: list[Path], copied: list[Path]) -> Iterator[Frame]:
    """Yield each frame of the segments once. A path is added to `copied` when all its frames have been yielded."""
    seen = Position()
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            items = list(read_segment(path))
            intact = [item for item in items if isinstance(item, Frame)]
            yield from (frame for frame in intact if seen.add_frame(frame.header.writer, frame.header.sequence))
            if intact and len(intact) == len(items) and end_of(intact[-1]) == path.stat().st_size:
                copied.append(path)


def _up_to(limit: int, pending: Iterator[Frame]) -> Iterator[Frame]:
    for frame in pending:
        yield frame
        limit -= frames.HEADER_SIZE + frame.header.size
        if limit <= 0:
            return


def _write_pack(folder: Path, content: Iterable[Frame], disk: Disk) -> bool:
    """Write the frames as a new pack, and return whether a file was created.

    No file is created if there are no frames other than the end markers of other packs. Otherwise two stores that merge
    each other would answer each new end marker with another pack, for ever.
    """
    writer = uuid.uuid4().bytes
    target = folder / segment_name(writer)
    draft, count, buffer = draft_for(target), 0, bytearray()
    try:
        fd = disk.create(draft)
        try:
            for frame in content:
                count += not (frame.header.flags & frames.LAST and frame.header.sequence == 0)
                buffer += frame.to_bytes()
                if len(buffer) >= _BUFFER_BYTES:
                    disk.write(fd, bytes(buffer))
                    buffer.clear()
            disk.write(fd, bytes(buffer) + frames.encode([], writer, 0, frames.LAST))
        finally:
            disk.close(fd)
        if count:
            disk.publish(draft, target)
    finally:
        with contextlib.suppress(OSError):
            disk.remove(draft)
    return count > 0


@contextlib.contextmanager
def _storage_errors(verb: str, layout: Layout) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StorageError(
            f"cannot {verb} {layout.root}: {reason(error)}{where}. Nothing is lost; fix the cause and run it again"
        ) from error
