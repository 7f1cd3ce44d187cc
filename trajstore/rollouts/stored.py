"""Reading a buffer's state back from the store.

The tables say which items are in the buffer. A resuming server takes their texts from the log, a frame at a time,
because DuckDB holds texts several times over while it reads them, and keeps that memory.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from trajstore.engine import Engine
from trajstore.errors import StorageError, reason
from trajstore.events import BatchMarked, ItemRetracted, Retracted, RolloutWritten
from trajstore.log.frames import ZSTD, Frame
from trajstore.log.reader import LogReader, list_segments
from trajstore.log.segment import read_segment
from trajstore.projection.publisher import BACKLOG_BYTES, Publisher
from trajstore.query.database import sql_file
from trajstore.record.rollouts.key_index import KeyIndex
from trajstore.rollouts import requests
from trajstore.rollouts.buffer import Batch, Buffer
from trajstore.rollouts.recent import LARGEST_BATCH

LEFT = b"x"  # The `KeyIndex` value for an item that has left the buffer.
_Wanted = dict[str, int]  # By key, the time of the event that holds the item's present form.


def sql(name: str) -> str:
    return sql_file(f"sql/{name}", __file__)


def project_backlog(engine: Engine, publisher: Publisher) -> None:
    """If much of the log is not in the tables yet, let a short-lived process add it, to keep the server small."""
    with contextlib.suppress(OSError, StorageError):  # The first query then does the work, or says what is wrong.
        position = engine.projection.published_position()
        names = LogReader(engine.layout.log, position).pending()
        backlog = sum((engine.layout.log / name).stat().st_size - position.offsets.get(name, 0) for name in names)
        if backlog >= BACKLOG_BYTES:
            publisher.note(backlog)
            if publication := publisher.publish_if_due():
                publication.result()


def last_time_ns(engine: Engine, run_id: str) -> int:
    return int(engine.rows(sql("last_time"), {"run_id": run_id})[0][0] or 0)


def resume(engine: Engine, buffer: Buffer, left: KeyIndex) -> tuple[int | None, list[str]]:
    """Fill a new buffer. Returns the group size that the last server was given, and the batches to mark as requeued.

    Those are the unacknowledged ones that this server will not repeat. Their items are pending again.
    """
    run = {"run_id": buffer.run_id}
    [row] = engine.rows(sql("resume"), run)
    buffer.group_size, settings, request, request_ns, buffer.version, buffer.last_acknowledged = row
    if settings is None and not last_time_ns(engine, buffer.run_id):
        return None, []
    buffer.job = requests.job_of(request)
    buffer.retract(_retractions(engine, buffer.run_id))
    left.update((key, LEFT) for (key,) in engine.sql(sql("keys_left"), run))
    for batch, instance in engine.sql(sql("recent_ids"), run | {"most": 2 * LARGEST_BATCH}):
        buffer.recent.add(batch, [instance])
    offered = engine.rows(sql("offered_items"), run)
    wanted = _pending(engine, buffer.run_id, None)
    wanted.update((key, time_ns) for _, _, key, time_ns in offered)
    batches = list(dict.fromkeys(batch for batch, _, _, _ in offered))
    last = batches.pop() if batches and buffer.settings.ack else None
    offered = [row for row in offered if row[0] == last]
    keys, awaited = {key for _, _, key, _ in offered}, {}

    def pending(items: Iterator[RolloutWritten]) -> Iterator[RolloutWritten]:
        for item in items:
            if item.key in keys:
                awaited[item.key] = item
            else:
                yield item

    buffer.restore(pending(_from_log(engine, buffer.run_id, wanted)))
    # What is left was moved by a compaction meanwhile, or is in a damaged part of the log.
    buffer.restore(pending(_from_tables(engine, buffer.run_id, wanted, "pending", "unacknowledged")))
    if last is not None:
        groups = groupby(offered, key=lambda row: row[1])
        buffer.unacknowledged = Batch(last, [[awaited[key] for _, _, key, _ in rows] for _, rows in groups])
    buffer.note_versions_since(request_ns)
    return json.loads(settings or "{}").get("group_size"), batches


def requeued_items(engine: Engine, event: BatchMarked) -> list[RolloutWritten]:
    """The items of a requeued batch that have not left the buffer again."""
    return still_pending(engine, event.run_id, _pending(engine, event.run_id, event.batch))


def still_pending(engine: Engine, run_id: str, wanted: _Wanted) -> list[RolloutWritten]:
    """Those of these items that are pending, oldest first."""
    return sorted(_from_tables(engine, run_id, wanted, "pending"), key=lambda item: item.time_ns)


def _retractions(engine: Engine, run_id: str) -> Iterator[ItemRetracted | Retracted]:
    for kind, key, time_ns, undo, cache_only in engine.sql(sql("retractions"), {"run_id": run_id}):
        if key is None:
            yield Retracted(time_ns=time_ns, run_id=run_id, undo=undo, cache_only=cache_only)
        else:
            yield ItemRetracted(time_ns=time_ns, run_id=run_id, kind=kind, key=key, undo=undo)


def _pending(engine: Engine, run_id: str, batch: str | None) -> _Wanted:
    return dict(iter(engine.sql(sql("pending_items"), {"run_id": run_id, "batch": batch})))


def _from_log(engine: Engine, run_id: str, wanted: _Wanted) -> Iterator[RolloutWritten]:
    """Yield the items, and remove them from `wanted`. Newer segments are read first, and old ones rarely at all."""
    folder, mark = engine.layout.log, run_id.encode()
    try:
        for name in sorted(list_segments(folder), reverse=True):
            with contextlib.suppress(FileNotFoundError), contextlib.closing(read_segment(folder / name)) as frames:
                while wanted and (frame := next(frames, None)):
                    if isinstance(frame, Frame) and not frame.header.flags & ZSTD and mark in frame.body:
                        yield from _wanted_in(frame, run_id, wanted)
    except OSError as error:
        raise StorageError(f"cannot read the log in {folder}: {reason(error)}") from error


def _wanted_in(frame: Frame, run_id: str, wanted: _Wanted) -> Iterator[RolloutWritten]:
    for event in frame.events():
        if isinstance(event, RolloutWritten) and (event.run_id, event.time_ns) == (run_id, wanted.get(event.key)):
            del wanted[event.key]
            yield replace(event, run_id=run_id)  # So that all items share one copy of the id.


def _from_tables(engine: Engine, run_id: str, wanted: _Wanted, *states: str) -> Iterator[RolloutWritten]:
    if wanted:
        times = json.dumps(list(wanted.values()))
        result = engine.sql(sql("written_items"), {"run_id": run_id, "times": times, "states": json.dumps(states)})
        for row in result:
            item = RolloutWritten(**dict(zip(result.columns, row, strict=True)))
            if wanted.get(item.key) == item.time_ns:
                yield item
