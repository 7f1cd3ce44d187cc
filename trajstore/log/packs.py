"""Merging and compaction. Both copy frames into packs: segments with many writers' frames, published by a rename.

A frame keeps its writer id and sequence number wherever it is copied, and readers skip duplicates. So merging and
compacting need no lock, can be repeated, and lose nothing if they are killed. The exception is a frame that a store
holds in part: see `excerpts`.
"""

from __future__ import annotations

import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import NewerFormatError, NotFoundError, StorageError, reason
from trajstore.log import frames, silence
from trajstore.log.disk import Disk, remove_abandoned_drafts
from trajstore.log.excerpts import Holdings
from trajstore.log.frames import Frame
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader, list_segments
from trajstore.log.segment import end_of, fresh_status, read_segment
from trajstore.log.writer import segment_name

PACK_BYTES = 256 << 20
SMALL_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 20


@dataclass
class Merged:
    events: int = 0
    damage: list[str] = field(default_factory=list)


class _Source(NamedTuple):
    path: Path
    status: os.stat_result  # From before it was read.
    finished: bool


@dataclass
class Compacted:
    packed: int = 0
    packs: int = 0
    dead: int = 0  # How many of the packed segments were unfinished.
    unfinished: int = 0
    damage: list[str] = field(default_factory=list)


def merge(
    layout: Layout, others: list[Layout], disk: Disk, before_publishing: Callable[[Path], None] | None = None
) -> Merged:
    """Copy the frames that this log lacks. The other stores are only read, and may be in use.

    `before_publishing` gets the path of each complete pack while it is still a draft.
    """
    check_stores(others)
    merged = Merged()
    with storage_errors("merge into", layout):
        holdings, holders = Holdings(), set()
        for frame in LogReader(layout.log, Position()).frames():
            holdings.note(frame)
            holders.add(frame.segment)
        for name in holders:  # A frame counts as present only once it is on disk, and `cp` does not sync.
            with contextlib.suppress(FileNotFoundError):  # A compaction has moved its frames to a synced pack.
                disk.sync_path(layout.log / name)
        disk.sync_path(layout.log)

        def missing(reader: LogReader) -> Iterator[Frame]:
            for frame in reader.frames():
                for new in holdings.take(frame):
                    # Decoding raises on a newer trajstore's event, before it is copied.
                    merged.events += len(new.events())
                    yield new

        for other in others:
            reader = LogReader(other.log, Position())
            try:
                write_packs(layout.log, missing(reader), disk, before_publishing)
            except NewerFormatError as error:
                raise NewerFormatError(f"{other.root}/{error}") from None
            merged.damage += [f"{other.root}/{place}" for place in reader.damage()]
    return merged


def check_stores(others: list[Layout]) -> None:
    for other in others:
        if not other.exists():
            raise NotFoundError(f"there is no store at {other.root}")
        other.check_version()


def write_packs(
    folder: Path, content: Iterator[Frame], disk: Disk, before_publishing: Callable[[Path], None] | None = None
) -> None:
    while _write_pack(folder, _up_to(PACK_BYTES, content), disk, before_publishing):
        pass


def compact(layout: Layout, disk: Disk) -> Compacted:
    """Pack the small finished segments, and the unfinished ones that have long been silent."""
    result = Compacted()
    with storage_errors("compact", layout):
        remove_abandoned_drafts(layout.log, disk, locked=False)
        groups: list[list[_Source]] = [[]]
        room = PACK_BYTES
        for source in _sources(layout.log, disk, result):
            if source.status.st_size > room:
                groups.append([])
                room = PACK_BYTES
            groups[-1].append(source)
            room -= source.status.st_size
        for group in groups:
            if len(group) > 1 or not all(source.finished for source in group):
                copied: list[_Source] = []
                result.packs += _write_pack(layout.log, _frames_of(group, copied), disk)
                for source in copied:
                    _remove(source, disk, result)
        disk.sync_path(layout.log)
    return result


def _sources(folder: Path, disk: Disk, result: Compacted) -> Iterator[_Source]:
    file_time = 0
    for name in sorted(list_segments(folder)):
        with contextlib.suppress(FileNotFoundError):  # Another compaction has already packed this segment.
            path = folder / name
            status = fresh_status(str(path))
            small = status.st_size < SMALL_BYTES
            old = name.endswith(silence.GUARDED_SUFFIX) and silence.long_silent(status, time.time_ns())
            if not small and (not old or _ends_in_last_frame(path, status.st_size)):
                continue
            last = None
            for item in read_segment(path):
                if not isinstance(item, Frame):
                    result.damage.append(str(item))
                    break
                last = item
            else:
                if last is not None and last.header.flags & frames.LAST and end_of(last) == status.st_size:
                    yield _Source(path, status, finished=True)
                elif old and silence.long_silent(status, file_time := file_time or _file_time(folder, disk)):
                    yield _Source(path, status, finished=False)
                else:
                    result.unfinished += 1


def _ends_in_last_frame(path: Path, size: int) -> bool:
    with open(path, "rb") as file:
        file.seek(max(0, size - len(frames.encode([], bytes(16), 0, frames.LAST))))
        header = frames.parse_header(file.read(frames.HEADER_SIZE))
    return header is not None and bool(header.flags & frames.LAST)


def _file_time(folder: Path, disk: Disk) -> int:
    """The present time by the clock that stamps the files, which this host's may be ahead of."""
    with disk.drafting(folder / "clock") as draft:
        disk.close(disk.create(draft))
        return draft.stat().st_ctime_ns


def _frames_of(sources: list[_Source], copied: list[_Source]) -> Iterator[Frame]:
    """Yield each frame of the segments once. A source is added to `copied` when all its frames have been yielded."""
    seen = Position()
    for source in sources:
        with contextlib.suppress(FileNotFoundError):
            end = 0
            for item in read_segment(source.path):
                if not isinstance(item, Frame):
                    break
                end = end_of(item)
                if seen.add_frame(item.header.writer, item.header.sequence):
                    yield item
            else:
                if not source.finished or end == source.path.stat().st_size:
                    copied.append(source)


def _remove(source: _Source, disk: Disk, result: Compacted) -> None:
    """Remove a segment whose frames are in a published pack, unless its writer has come back meanwhile.

    An unfinished one is renamed first. Its writer trusts no frame that it syncs after that, and any earlier one shows
    in the status. The new name is a segment's too, so the file counts as before if it has to stay.
    """
    path = source.path
    if not source.finished:
        path = path.with_name(segment_name(uuid.uuid4().bytes, silence.GUARDED_SUFFIX))
        try:
            disk.rename(source.path, path)
            status = fresh_status(str(path))
            if (status.st_size, status.st_mtime_ns) != (source.status.st_size, source.status.st_mtime_ns):
                disk.sync_path(path)  # Whoever misses the old name takes its frames to be on disk.
                result.unfinished += 1
                return
        except FileNotFoundError:  # Another compaction was first.
            return
    disk.remove(path)
    result.packed += 1
    result.dead += not source.finished


def _up_to(limit: int, pending: Iterator[Frame]) -> Iterator[Frame]:
    for frame in pending:
        yield frame
        limit -= frames.HEADER_SIZE + frame.header.size
        if limit <= 0:
            return


def _write_pack(
    folder: Path, content: Iterable[Frame], disk: Disk, before_publishing: Callable[[Path], None] | None = None
) -> bool:
    """Write the frames as a new pack, and return whether a file was created.

    No file is created if there are no frames other than the end markers of other packs. Otherwise two stores that merge
    each other would answer each new end marker with another pack, for ever.
    """
    writer = uuid.uuid4().bytes
    target = folder / segment_name(writer)
    count, buffer = 0, bytearray()
    with disk.drafting(target) as draft:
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
            if before_publishing is not None:
                before_publishing(draft)
            disk.publish(draft, target)
    return count > 0


@contextlib.contextmanager
def storage_errors(verb: str, layout: Layout) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise StorageError(
            f"cannot {verb} {layout.root}: {reason(error)}{where}. Nothing is lost; fix the cause and run it again"
        ) from error
