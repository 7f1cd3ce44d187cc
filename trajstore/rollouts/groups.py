"""What makes a complete group, among the items that share an `instance_id`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import islice

from trajstore.events import RolloutWritten

Group = list[RolloutWritten]


def of_items(items: Iterable[RolloutWritten], size: int) -> Group:
    """The first `size` items that have a reward, or none."""
    group = list(islice((item for item in items if item.reward is not None), size))
    return group if len(group) == size else []


def of_sessions(items: Collection[RolloutWritten], size: int, retracted: Iterable[RolloutWritten]) -> Group:
    """Every step of the first `size` completed sessions, or none. A session that lacks a retracted step is left out."""
    broken = {lost.session for lost in retracted if not any(_replaces(item, lost) for item in items)}
    completed = [session for session in terminal_rewards(items) if session not in broken]
    if len(completed) < size:
        return []
    chosen = set(completed[:size])
    group = [item for item in items if item.session in chosen]
    return sorted(group, key=lambda item: (item.session or "", item.step or 0, item.time_ns))


def _replaces(item: RolloutWritten, lost: RolloutWritten) -> bool:
    is_same_step = (item.session, item.step, item.completes) == (lost.session, lost.step, lost.completes)
    return is_same_step and (lost.step is not None or lost.completes) and item.time_ns > lost.time_ns


def terminal_rewards(items: Iterable[RolloutWritten]) -> dict[str | None, float | None]:
    """By session, the reward of the last item that completes it."""
    return {item.session: item.reward for item in items if item.completes and item.reward is not None}
