"""Validates rollout items. A valid item is safe to hand to a trainer, and is stored as its original text."""

from __future__ import annotations

import math
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import RolloutWritten, RunOpened
from trajstore.text.literals import parse_json

_REQUIRED = ("uid", "instance_id", "messages", "reward", "extra_info")
_LARGEST_COUNT = 1 << 61  # So that the difference of two fits a BIGINT.
_decode = msgspec.json.Decoder().decode


def parse(text: str) -> tuple[Any, bool]:
    """Parse JSON, allowing extensions that Python clients write, such as NaN.

    Also return whether it was strict JSON.
    """
    try:
        value, strict = _decode(text), True
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        value, strict = parse_json(text), False
    if text.count("[") + text.count("{") > values.MAX_DEPTH:
        values.check_depth(value)
    return value, strict


def written(text: str, run_id: str, time_ns: int) -> RolloutWritten:
    """The event for an item, or an `InvalidValueError` that names what is wrong with it."""
    item, strict = parse(text)
    if type(item) is not dict:
        raise InvalidValueError("an item must be a JSON object")
    if missing := [name for name in _REQUIRED if name not in item]:
        raise InvalidValueError(f"the item lacks {', '.join(missing)}")
    identifier(item["uid"], "uid")
    messages, extra = item["messages"], item["extra_info"]
    if type(messages) is not list or not all(type(message) is dict for message in messages):
        raise InvalidValueError("messages must be a list of objects")
    if type(extra) is not dict:
        raise InvalidValueError("extra_info must be an object")
    check_timestamp(item)
    identifier(item["instance_id"], "instance_id")
    reward = _number(item["reward"], "reward")
    return _event(item, reward, text, None if strict else values.to_json(item), run_id, time_ns)


def described(item: dict[str, Any], text: str | None, run_id: str, time_ns: int) -> RolloutWritten:
    """The event for an item that was built or checked here. `text` is its strict JSON, if it was read as such.

    The reward and the group may be None, and then it is never served.
    """
    event = _event(item, item["reward"], text or values.to_json(item), None, run_id, time_ns)
    return event if item.get("step") is None else replace(event, step=item["step"])


def _event(
    item: dict[str, Any], reward: float | None, text: str, readable: str | None, run_id: str, time_ns: int
) -> RolloutWritten:
    uid, group, extra = item["uid"], item["instance_id"], item["extra_info"]
    version, session = extra.get("weight_version", item.get("weight_version")), extra.get("session_id")
    return RolloutWritten(
        time_ns=time_ns,
        run_id=run_id,
        key=key_of(uid),
        uid=values.storable(str(uid)),
        instance=None if group is None else _instance(group),
        reward=reward,
        trainable=group is not None and reward is not None,
        weight_version=whole_number(version),
        session=values.storable(str(session)) if type(session) in (str, int) and session != "" else None,
        step=whole_number(extra.get("steps")),
        completes=extra.get("is_session_completed") in (True, "true", "True", "1"),
        item=text,
        readable=readable,
    )


def check_timestamp(item: dict[str, Any]) -> None:
    """slime sorts by it, and a failure there ends training."""
    stamped = item if "timestamp" in item else item["extra_info"]
    if "timestamp" in stamped:
        _number(stamped["timestamp"], "timestamp")


def checked_chat(messages: Any) -> list[dict[str, Any]]:
    if type(messages) is not list or not messages:
        raise InvalidValueError('messages must be a list of turns, such as [{"role": "user", "content": "Hi"}]')
    for index, message in enumerate(messages):
        if type(message) is not dict or type(message.get("role")) is not str or not message["role"]:
            raise InvalidValueError(f"messages[{index}] must be an object with a role")
    return messages


def opening(run_id: str, run: str, time_ns: int, writer: int | None = None) -> RunOpened:
    return RunOpened(time_ns=time_ns, run_id=run_id, run=run, scope=f"run:{run_id}", kind="rollouts", writer=writer)


def key_of(uid: str | int) -> str:
    return blake2b(values.canonical(uid), digest_size=16).hexdigest()


def whole_number(value: Any) -> int | None:
    """The integer that a client sent as an int, a whole float or text. None for anything else."""
    if type(value) is str or (type(value) is float and value.is_integer()):
        try:
            value = int(value)
        except ValueError:
            return None
    return value if type(value) is int and abs(value) < _LARGEST_COUNT else None


def identifier(value: Any, name: str) -> str | int:
    """Validate an id.

    Floats and booleans are refused, because a Python trainer would treat 1.0 and true as the id 1.
    """
    if type(value) is int or (type(value) is str and value):
        return value
    raise InvalidValueError(f"{name} must be an integer or text that is not empty")


def _instance(value: str | int) -> str:
    return values.to_json(value if isinstance(value, int) else values.storable(value))


def _number(value: Any, name: str) -> float:
    if type(value) in (float, int, bool, str):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
        except ValueError:
            pass
    raise InvalidValueError(f"{name} must be a number")
