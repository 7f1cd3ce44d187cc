"""Projecting env steps. Small arrays become JSON lists; large ones stay in the log, with a stand-in for SQL."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from trajstore import values
from trajstore.events import Step, StepsRecorded
from trajstore.projection.slots import Draft

LARGE_BYTES = 2048
_FORMATS = {"b1": "?", "i1": "b", "u1": "B", "i2": "h", "u2": "H", "i4": "i", "u4": "I", "i8": "q", "u8": "Q"}
_FORMATS |= {"f2": "e", "f4": "f", "f8": "d"}


class _Batch(NamedTuple):
    batch: int
    address: str


class _Row(NamedTuple):
    episode: int
    position: int
    step: int
    agent: str | None
    action: bytes | None
    observation: bytes | None
    raw_reward: float | None
    terminated: bool
    truncated: bool
    ends: bool
    rejection: str | None
    info: bytes | None
    batch: int


def project_steps(draft: Draft, events: Sequence[StepsRecorded]) -> None:
    """A batch that was written again after a failed sync is dropped."""
    offered = {event.batch: event for event in events}
    query = f"SELECT batch FROM {draft.everywhere('step_batches')} WHERE batch IN ({', '.join(map(str, offered))})"
    for (batch,) in draft.connection.execute(query).fetchall():
        del offered[batch]
    for event in offered.values():
        draft.insert("env_steps", [_row(step, event.batch) for step in event.decode()])
        draft.row_count += event.count
    if offered:
        draft.insert("step_batches", [_Batch(event.batch, event.address) for event in offered.values()])


def _row(step: Step, batch: int) -> _Row:
    return _Row(
        step.episode, step.position, step.step, step.agent, _json(step.action), _json(step.observation), step.reward,
        step.terminated, step.truncated, step.ends, step.rejection, _json(step.info), batch,
    )  # fmt: skip


def _json(packed: Any) -> bytes | None:
    value = values.unpack(packed, _array_for_sql)
    return None if value is None else values.JsonWriter().write(value)


def _array_for_sql(dtype: str, shape: list[int], content: bytes) -> Any:
    """Without NumPy, which the machine that queries need not have."""
    order, kind = ">" if dtype[0] == ">" else "<", dtype[1:]
    if len(content) > LARGE_BYTES or kind not in _FORMATS or 0 in shape:
        return {"__array__": dtype, "shape": shape} if content or len(shape) > 1 else []
    items: list[Any] = list(struct.unpack(f"{order}{len(content) // int(kind[1])}{_FORMATS[kind]}", content))
    for width in shape[:0:-1]:
        items = [items[start : start + width] for start in range(0, len(items), width)]
    return items if shape else items[0]
