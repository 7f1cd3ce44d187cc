"""From transitions to batches for training: first their exact values, still packed, and then arrays."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from trajstore import values
from trajstore.query.readback.arrays import stack_packed, to_arrow
from trajstore.query.readback.exact import Call, ExactValues
from trajstore.query.readback.transitions import Transition

Row = tuple[str, Transition, ExactValues]


class Columns(NamedTuple):
    """Some transitions, with observations and actions as `values.pack` writes them."""

    episode_id: Sequence[str]
    position: Sequence[int]
    agent: Sequence[str | None]
    observation: Sequence[bytes]
    action: Sequence[bytes]
    reward: Sequence[float]
    next_observation: Sequence[bytes]
    terminated: Sequence[bool]
    truncated: Sequence[bool]


def in_columns(rows: Iterator[Row], size: int) -> Iterator[Columns]:
    while chunk := list(islice(rows, size)):
        items, exact = [row[1] for row in chunk], chunk[0][2]
        seen = exact.packed([item.before for item in items] + [item.after for item in items], "observation")
        yield Columns(
            [row[0] for row in chunk],
            [item.call.position for item in items],
            [item.call.agent for item in items],
            [
                agents_part(data, item.before, item.call.agent) if item.own else data
                for item, data in zip(items, seen, strict=False)
            ],
            exact.packed([item.call for item in items], "action"),
            [item.reward for item in items],
            seen[len(items) :],
            [item.terminated for item in items],
            [item.truncated for item in items],
        )


def as_arrays(columns: Columns) -> dict[str, Any]:
    return {
        "episode_id": np.array(columns.episode_id, dtype=object),
        "position": np.array(columns.position, dtype=np.int64),
        "agent": np.array(columns.agent, dtype=object),
        "observation": stack_packed(columns.observation),
        "action": stack_packed(columns.action),
        "reward": np.array(columns.reward, dtype=np.float64),
        "next_observation": stack_packed(columns.next_observation),
        "terminated": np.array(columns.terminated, dtype=np.bool_),
        "truncated": np.array(columns.truncated, dtype=np.bool_),
    }


def as_record_batch(columns: Columns) -> Any:
    import pyarrow as pa

    return pa.record_batch({name: to_arrow(column) for name, column in as_arrays(columns).items()})


def agents_part(packed: bytes, call: Call | None, agent: str | None) -> bytes:
    """If `packed` is an episode's first observation or info, keyed by agent, return this agent's entry."""
    if agent is None or call is None or call.position >= 0:
        return packed
    by_agent = values.unpack(packed)
    return values.pack(by_agent.get(agent)) if isinstance(by_agent, dict) else packed
