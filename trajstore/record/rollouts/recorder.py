"""Recording conversations from Python, without a server."""

from __future__ import annotations

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from trajstore import identity, values
from trajstore.engine import Engine
from trajstore.errors import InvalidTypeError, InvalidValueError
from trajstore.events import Event
from trajstore.log import clock
from trajstore.record.rollouts import rollout_items


class Rollouts:
    """A run of conversations, from `Store.rollouts`. It is the run that `trajstore serve --run` takes up."""

    def __init__(self, engine: Engine, run: str) -> None:
        self._engine = engine
        self._run = run
        self._run_id = identity.run_id("rollouts", run)
        self._opened_by: int | None = None
        self._last_ns = 0
        self._append()  # So that the run can be tagged before its first rollout.

    def add(
        self,
        messages: Sequence[Any],
        reward: Any = None,
        group: Any = None,
        *,
        uid: Any = None,
        step: Any = None,
        weight_version: Any = None,
        extra_info: Mapping[str, Any] | None = None,
    ) -> str:
        """Record a conversation, and return its uid once it is on disk.

        Each message has a `role`. `group`, text or an integer, is shared by the answers to one prompt. Every call is
        a new rollout, unless it repeats a `uid`: then it replaces that one. Numbers may be NumPy or torch scalars.
        """
        extra = {} if extra_info is None else _plain(extra_info, "extra_info")
        if type(extra) is not dict:
            raise InvalidTypeError(f"extra_info must be a mapping, got {type(extra_info).__name__}")
        if weight_version is not None:
            extra["weight_version"] = _count(weight_version, "weight_version")
        item = {
            "uid": str(uuid.uuid4()) if uid is None else rollout_items.identifier(_scalar(uid, "uid"), "uid"),
            "instance_id": None if group is None else rollout_items.identifier(_scalar(group, "group"), "group"),
            "messages": rollout_items.checked_chat(_plain(messages, "messages")),
            "reward": _reward(reward),
            "extra_info": extra,
        }
        if step is not None:
            item["step"] = _count(step, "step")
        if group is not None and reward is not None:
            rollout_items.check_timestamp(item)
        time_ns = self._last_ns = clock.after(self._last_ns)
        event = rollout_items.described(item, None, self._run_id, time_ns)
        if len(event.item.encode()) > values.MAX_RECORD_BYTES:
            raise InvalidValueError(f"the rollout is {values.TOO_LARGE}")
        self._append(event)
        return event.uid

    def _append(self, *events: Event) -> None:
        presence = self._engine.presence
        if self._opened_by is not None and self._opened_by == presence.id:
            self._engine.writer.append(list(events))
            return
        heartbeat = presence.begin()
        opening = rollout_items.opening(self._run_id, self._run, heartbeat.time_ns, heartbeat.writer)
        self._engine.writer.append([heartbeat, opening, *events])
        self._opened_by = heartbeat.writer


def _plain(value: Any, name: str) -> Any:
    """A snapshot that JSON can hold, with tensors as numbers and the message objects of client libraries as dicts."""

    def convert(part: Any) -> Any:
        if hasattr(part, "model_dump"):
            return part.model_dump(exclude_unset=True)
        if isinstance(part, Mapping):
            return dict(part)
        is_array = hasattr(part, "tolist") and not hasattr(part, "as_integer_ratio")
        return part.tolist() if is_array else values.plain(part, name, tags=False)

    try:
        return values.plain(msgspec.to_builtins(value, enc_hook=convert), name, tags=False)
    except RecursionError:
        raise InvalidValueError(f"{name}: {values.TOO_DEEP}") from None


def _scalar(value: Any, name: str) -> Any:
    """The value itself, or the only element of an array."""
    result = _plain(value, name)
    while hasattr(value, "shape") and type(result) is list and len(result) == 1:
        result = result[0]
    return result


def _reward(value: Any) -> float | None:
    number = _scalar(value, "reward")
    return float(number) if type(number) is bool else values.number(number, "reward")


def _count(value: Any, name: str) -> int:
    scalar = _scalar(value, name)
    number = None if type(scalar) is str else rollout_items.whole_number(scalar)
    if number is None or number < 0:
        raise InvalidValueError(f"{name} must be a whole number of at least 0 and below 2**61, got {value!r:.80}")
    return number
