"""Reading a buffer's state back from the store."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from trajstore.engine import Engine
from trajstore.events import BatchMarked, RolloutWritten
from trajstore.query.database import sql_file
from trajstore.record.rollouts.key_index import KeyIndex
from trajstore.rollouts.buffer import Batch, Buffer
from trajstore.rollouts.recent import LARGEST_BATCH

LEFT = b"x"  # The `KeyIndex` value for an item that has left the buffer.


def sql(name: str) -> str:
    return sql_file(f"sql/{name}", __file__)


def last_time_ns(engine: Engine, run_id: str) -> int:
    return int(engine.rows(sql("last_time"), {"run_id": run_id})[0][0] or 0)


def resume(engine: Engine, buffer: Buffer, left: KeyIndex) -> tuple[int | None, list[str]]:
    """Fill a new buffer. Returns the group size that the last server was given, and the batches to requeue."""
    run = {"run_id": buffer.run_id}
    [(buffer.group_size, settings, buffer.version, buffer.last_acknowledged)] = engine.rows(sql("resume"), run)
    if settings is None and not last_time_ns(engine, buffer.run_id):
        return None, []
    left.update((key, LEFT) for (key,) in engine.sql(sql("keys_left"), run))
    for batch, instance in engine.sql(sql("recent_ids"), run | {"most": 2 * LARGEST_BATCH}):
        buffer.recent.add(batch, [instance])
    pending, offered = [], []
    for state, batch, moved_ns, item in _items(engine, buffer.run_id, None):
        if state == "pending":
            pending.append(item)
        else:
            offered.append((batch, moved_ns, item))
    buffer.restore(pending)
    batches = list(dict.fromkeys(batch for batch, _, _ in offered))
    if batches and buffer.settings.ack:
        last = batches.pop()
        groups = groupby((row for row in offered if row[0] == last), key=lambda row: row[1])
        buffer.unacknowledged = Batch(last, [[item for _, _, item in rows] for _, rows in groups])
    return json.loads(settings or "{}").get("group_size"), batches


def requeued_items(engine: Engine, event: BatchMarked) -> list[RolloutWritten]:
    """The items of a requeued batch that have not left the buffer again."""
    return [item for state, _, _, item in _items(engine, event.run_id, event.batch) if state == "pending"]


def _items(engine: Engine, run_id: str, batch: str | None) -> Iterator[tuple[str, str, Any, RolloutWritten]]:
    result = engine.sql(sql("buffered_items"), {"run_id": run_id, "batch": batch})
    for state, last_batch, moved_ns, *row in result:
        yield state, last_batch, moved_ns, RolloutWritten(**dict(zip(result.columns[3:], row, strict=True)))
