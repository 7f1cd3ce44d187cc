"""A team environment's `get_state()`: for each role, its accepted actions with rewards that are already credited."""

from __future__ import annotations

import re
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.formats.shared.documents import Document, DocumentFormat
from trajstore.ingest.formats.shared.step_rows import Call, episode_records, flag
from trajstore.ingest.formats.shared.trial_rows import number, whole_number, wrong
from trajstore.text.literals import parse_json

_ACTIONS = re.compile(rb'_actions"\s*:\s*\[(\s*\{\s*"action)?')
_EPISODE_ID = re.compile(r"[0-9a-f]{16}")


class StateDump(DocumentFormat):
    name = "state-dump"

    def resembles(self, file: File) -> bool:
        found = _ACTIONS.search(file.start)  # With sorted keys, the joint reward may lie beyond the start.
        return found is not None and (b'"joint_reward"' in file.start or found[1] is not None)

    def read(self, file: File) -> Document | None:
        return _read(file.text())


def _read(text: str) -> Document | None:
    state = parse_json(text)
    if not isinstance(state, dict) or "joint_reward" not in state:
        return None
    state = values.plain(state, "the dump")
    roles = [
        role
        for key, value in state.items()
        if (role := key.removesuffix("_actions")) != key and isinstance(value, list) and f"{role}_reward" in state
    ]
    if not roles:
        return None
    calls = [
        _call(role, entry, f"{role}_actions[{index}]")
        for role in roles
        for index, entry in enumerate(state.pop(f"{role}_actions"))
    ]
    calls.sort(key=lambda call: call.step)
    if len({call.step for call in calls}) < len(calls):
        raise InvalidValueError("two actions have the same step, so their order is unknown")
    if flag(state.get("done"), "done") and calls:
        last = calls[-1]
        last.ends = True
        last.truncated = flag(state.get("truncated", state.get("incident_resolved") is False), "truncated")
        last.terminated = flag(state.get("terminated", not last.truncated), "terminated")

    seed, episode, run = state.get("seed"), state.get("episode_id"), state.get("run")
    seed = int(seed) if type(seed) is float and seed.is_integer() else seed
    recorded = (
        isinstance(episode, str) and _EPISODE_ID.fullmatch(episode) and isinstance(run, str) and run.isprintable()
    )
    totals = {"step", "done", "terminated", "truncated", "joint_reward", *(f"{role}_reward" for role in roles)}
    records = episode_records(
        [state.get("session_id"), state.get("task_id"), seed, episode],
        calls,
        seed=str(seed) if type(seed) is int and abs(seed) < 2**127 else None,
        roles=roles,
        episode=int.from_bytes(bytes.fromhex(episode), signed=True) if recorded else None,
        metadata={key: value for key, value in state.items() if key not in totals},
    )
    return Document(records, run if recorded else None)


def _call(role: str, entry: Any, path: str) -> Call:
    if not isinstance(entry, dict) or "reward" not in entry:
        raise wrong(path, "an object with a step and a reward", entry)
    step = whole_number(entry.pop("step", None), f"{path}.step")
    credited = number(entry.pop("reward"), f"{path}.reward")
    raw = number(entry.pop("raw_reward", None), f"{path}.raw_reward")
    fields = {key: value for key, value in entry.items() if value is not None}
    action = entry["action"] if entry.keys() == {"action"} else fields
    return Call(step=step, agent=role, action=action, reward=raw, credited=credited)
