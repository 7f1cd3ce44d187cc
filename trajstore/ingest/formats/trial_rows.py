"""Turning decoded lines into columns, for every format whose records are trials.

A format decodes what it can in bulk with msgspec and hands each remaining line to its exact parser. Both ways
give the same row; tests/test_parsers.py holds them to that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.text import printable


def _json_type(depth: int) -> Any:
    """The bulk decoder refuses what is nested deeper, and the exact parser then applies the limit."""
    scalar = int | float | str | bool | None
    if not depth:
        return scalar
    member = _json_type(depth - 1)
    return scalar | list[member] | dict[str, member]  # type: ignore[valid-type]


_VALUE = _json_type(5)
FIELD_TYPES: dict[str, Any] = {
    "step": Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)],
    "action": dict[str, _VALUE],  # type: ignore[valid-type]
    "reward": float | None,
    "observation": _VALUE,
    "env_params": dict[str, _VALUE] | None,  # type: ignore[valid-type]
}
_NON_FINITE_WORDS = ("NaN", "Infinity", "-Infinity")
_to_json, _from_json = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_json_lines = msgspec.json.Encoder().encode_lines


class _Placeholder:
    step = reward = observation = env_params = action = None


def decode_each(decode: Callable[[bytes], Any], lines: Iterable[bytes]) -> list[Any]:
    """The decoded lines, with None for each that `decode` refuses."""
    records: list[Any] = []
    remaining = map(decode, lines)
    while True:
        try:
            records.extend(remaining)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            records.append(None)
        else:
            return records


def build_rows(lines: list[bytes], records: list[Any], exact: Callable[[bytes], dict[str, Any]]) -> Rows:
    """`records` has the bulk decoder's struct for each line, or None where `exact` must read its fields."""
    slow = [] if all(records) else [index for index, record in enumerate(records) if record is None]
    for index in slow:
        records[index] = _Placeholder

    steps = [record.step for record in records]
    rewards = [record.reward for record in records]
    actions = [record.action for record in records]
    action_digests = identity.digests_of_json(actions)
    envs = [record.env_params or None for record in records]
    env_digests = identity.digests_of_json(envs) if any(envs) else []
    texts = {
        "action": _json_lines(actions),
        "observation": _without_nulls(_json_lines([record.observation for record in records])),
        "env_params": _without_nulls(_json_lines(envs)) if env_digests else b"",
        "extra": b"",
    }
    packed: dict[int, bytes] = {}
    bad: dict[int, tuple[str, str]] = {}
    if slow:
        cells = {name: text.split(b"\n") if text else [b""] * (len(lines) + 1) for name, text in texts.items()}
        for index in slow:
            try:
                steps[index], rewards[index], parts = _checked(exact(lines[index]))
            except InvalidValueError as error:
                bad[index] = (str(error), printable(lines[index]))
                cells["action"][index] = b""
                continue
            writer, digest = values.JsonWriter(), None
            for name, part in parts.items():
                if part is None:
                    cells[name][index] = b""
                elif strict := _strict_json(part):
                    cells[name][index] = strict
                    digest = identity.digests_of_json([part])[0] if name == "action" else digest
                else:
                    cells[name][index] = writer.write(part)
            if writer.lossy:
                packed[index] = values.pack(parts)
            action_digests[index] = digest or identity.digest(parts["action"])
            if parts["env_params"]:
                env_digests = env_digests or [identity.EMPTY] * len(lines)
                env_digests[index] = identity.digest(parts["env_params"])
        texts = {name: b"\n".join(column) if any(column) else b"" for name, column in cells.items()}
    return Rows(
        step=steps,
        reward=rewards,
        action_digest=b"".join(action_digests),
        env_digest=b"".join(env_digests),
        exact=packed,
        bad=bad,
        action=texts["action"],
        observation=texts["observation"],
        env_params=texts["env_params"],
        extra=texts["extra"],
    )


def _strict_json(value: Any) -> bytes | None:
    """The value as JSON, if it reads back equal. NaN, bytes and keys that are not text do not."""
    try:
        text = _to_json(value)
        return text if _from_json(text) == value else None
    except (TypeError, ValueError, msgspec.MsgspecError):
        return None


def _without_nulls(text: bytes) -> bytes:
    return text.replace(b"null\n", b"\n") if b"n" in text else text  # No other JSON value ends in these letters.


def _checked(fields: dict[str, Any]) -> tuple[int, float | None, dict[str, Any]]:
    for name in ("step", "action", "reward"):
        if name not in fields:
            raise InvalidValueError(f"the record has no {name!r}")
    step, action, reward = fields.pop("step"), fields.pop("action"), fields.pop("reward")
    observation, env_params = fields.pop("observation", None), fields.pop("env_params", None)
    step = whole_number(step, "step")
    if type(action) is not dict:
        raise wrong("action", "a mapping", action)
    if env_params is not None and type(env_params) is not dict:
        raise wrong("env_params", "a mapping", env_params)
    parts = {"action": action, "observation": observation, "env_params": env_params or None, "extra": fields or None}
    return step, number(reward, "reward"), parts


def whole_number(value: Any, field: str) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise wrong(field, "a 64-bit whole number", value)
    return value


def number(value: Any, field: str) -> float | None:
    if value is None:
        return None
    if type(value) not in (int, float) and not (type(value) is str and value in _NON_FINITE_WORDS):
        raise wrong(field, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise wrong(field, "a number that fits a double", value) from None


def wrong(field: str, wanted: str, found: object) -> InvalidValueError:
    return InvalidValueError(f"{field}: expected {wanted}, found {'nothing' if found is None else repr(found)[:40]}")
