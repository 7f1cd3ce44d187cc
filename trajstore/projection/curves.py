"""Projecting the values that `Store.log` recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from trajstore.events import ValuesLogged
from trajstore.projection.database import among
from trajstore.projection.draft import Draft


class _Point(NamedTuple):
    batch: int
    run_id: str
    name: str
    step: int
    value: float
    time_ns: int


def add(draft: Draft, events: Sequence[ValuesLogged]) -> None:
    """Store the batches that are not stored yet. One that was retried is in the log twice."""
    offered = {event.batch: event for event in events}
    query = f"SELECT DISTINCT batch FROM {draft.everywhere('logged_values')} WHERE batch IN {among(offered)}"
    for (batch,) in draft.connection.execute(query).fetchall():
        del offered[batch]
    points = [
        _Point(batch, call.run_id, name, call.step, value, call.time_ns)
        for batch, event in offered.items()
        for call in event.decode()
        for name, value in call.values.items()
    ]
    if points:
        draft.insert("logged_values", points)
