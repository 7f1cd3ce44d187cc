"""Turning decoded lines into columns, for every format whose records are trials.

A format decodes what it can in bulk with msgspec and hands each remaining line to its exact parser. Both ways
give the same row; tests/ingest/formats/cloudai/test_parsers.py holds them to that.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import msgspec
from msgspec.structs import replace

from trajstore import credentials, identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.shared import statuses
from trajstore.ingest.formats.shared.bulk import ROWS_PER_SAMPLE, Action
from trajstore.text import numbers
from trajstore.text.lines import printable

_PARTS = ("action", "observation", "env_params", "extra")
_to_json, _from_json = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_json_lines = msgspec.json.Encoder().encode_lines


class _Record(msgspec.Struct, gc=False):
    step: int | None = None
    reward: float | None = None
    action: Any = None
    observation: Any = None
    env_params: Any = None


def build_rows(
    lines: list[bytes], records: list[Any], exact: Callable[[bytes], dict[str, Any]], *, with_statuses: bool = False
) -> Rows:
    """`records` has the bulk decoder's struct for each line, or None where `exact` must read its fields.

    `with_statuses`, a further field such as `status` or `error` can say that the trial did not succeed.
    """
    facts: dict[int, bytes] = {}
    bad: dict[int, tuple[str, str]] = {}
    packed: dict[int, bytes] = {}
    extras: list[Any] = [None] * len(lines)
    # By column, the values that strict JSON does not hold. They are left out of the bulk encoding, and put in after it.
    texts: dict[str, dict[int, bytes]] = {name: {} for name in _PARTS}
    digests: dict[str, dict[int, bytes]] = {"action": {}, "env_params": {}}
    for index in () if all(records) else [index for index, record in enumerate(records) if record is None]:
        try:
            step, reward, parts = _checked(exact(lines[index]))
        except InvalidValueError as error:
            records[index], bad[index] = _Record(), (str(error), printable(lines[index]))
            continue
        if with_statuses and parts["extra"] and (outcome := statuses.outcome(parts["extra"])).status != "ok":
            cause = outcome.error and statuses.stored_error(outcome.error)
            facts[index] = _to_json({"status": outcome.status, "final": outcome.final, "error": cause})
        if unusual := [name for name, part in parts.items() if part is not None and not _is_strict_json(part)]:
            writer = values.JsonWriter()
            for name in unusual:
                texts[name][index] = writer.write(parts[name])
                if name in digests:
                    digests[name][index] = identity.digest(parts[name])
            if writer.lossy:
                packed[index] = values.pack(parts)
            parts |= dict.fromkeys(unusual)
        extras[index] = parts.pop("extra")
        records[index] = _Record(step, reward, **parts)

    actions = [record.action for record in records]
    envs = [record.env_params or None for record in records]
    has_envs = any(envs) or bool(texts["env_params"])
    kinds = Counter(map(type, actions))
    rows = Rows(
        step=[record.step for record in records],
        reward=[record.reward for record in records],
        action=_text_column(actions, texts["action"]) if bad or texts["action"] else _json_lines(actions),
        action_digest=_digest_column(actions, digests["action"]),
        observation=_text_column([record.observation for record in records], texts["observation"]),
        env_params=_text_column(envs, texts["env_params"]) if has_envs else b"",
        env_digest=_digest_column(envs, digests["env_params"]) if has_envs else b"",
        extra=_text_column(extras, texts["extra"]) if any(extras) or texts["extra"] else b"",
        facts=_text_column([None] * len(lines), facts) if facts else b"",
        exact=packed,
        bad=bad,
        alike=_alike(actions, kinds, bad),
    )
    if all(issubclass(kind, Action) and not kind.may_hold_secret for kind in kinds):
        return replace(credentials.mask_rows(replace(rows, action=b"")), action=rows.action)
    return credentials.mask_rows(rows)


def _alike(actions: list[Any], kinds: Counter[type], bad: Collection[int]) -> dict[int, int]:
    """See `Rows.alike`. An action that is no struct stands only for itself."""
    places = list(map(type, actions)) if len(kinds) > 1 else list(kinds)
    found = {places.index(kind): count for kind, count in kinds.items() if issubclass(kind, Action)}
    others = len(actions) - sum(found.values())
    if (len(found) + others) * ROWS_PER_SAMPLE > len(actions):
        return {}
    if others:
        found |= {index: 1 for index, one in enumerate(actions) if not isinstance(one, Action) and index not in bad}
    return found


def _text_column(column: list[Any], written: dict[int, bytes]) -> bytes:
    if written:
        column = column.copy()
        for index, text in written.items():
            column[index] = msgspec.Raw(text)
    text = _json_lines(column)
    return text.replace(b"null\n", b"\n") if b"n" in text else text  # No other JSON value ends in these letters.


def _digest_column(column: list[Any], known: dict[int, bytes]) -> bytes:
    digests = identity.digests_of_json(column)
    for index, digest in known.items():
        digests[index] = digest
    return b"".join(digests)


def _is_strict_json(value: Any) -> bool:
    """Whether it reads back equal. NaN, bytes and keys that are not text do not."""
    try:
        return bool(_from_json(_to_json(value)) == value)
    except (TypeError, ValueError, msgspec.MsgspecError):
        return False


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


def spelled(value: Any, field: str, delimiter: str = ",") -> Any:
    """The number that text or a list of one stands for, or None for a word such as NA. Anything else is unchanged."""
    if not isinstance(value, str | list):
        return value
    inner: Any = value
    while type(inner) is list and len(inner) == 1:
        inner = inner[0]
    if type(inner) is not str:
        return inner if type(inner) in (int, float) else value
    if inner.strip() in numbers.MISSING:
        return None
    try:
        found = numbers.read(inner, delimiter)
    except InvalidValueError as error:
        raise InvalidValueError(f"{field}: {error}") from None
    return value if found is None else found


def whole_number(value: Any, field: str) -> int:
    value = value if type(value) is int else spelled(value, field)
    if type(value) is float and value.is_integer():
        value = int(value)
    if type(value) is not int or not -(2**63) <= value < 2**63:
        raise wrong(field, "a 64-bit whole number", value)
    return value


def number(value: Any, field: str) -> float | None:
    value = value if type(value) is float else spelled(value, field)
    if value is None:
        return None
    if type(value) not in (int, float):
        raise wrong(field, "a number", value)
    try:
        return float(value)
    except OverflowError:
        raise wrong(field, "a number that fits a double", value) from None


def wrong(field: str, wanted: str, found: object) -> InvalidValueError:
    return InvalidValueError(f"{field}: expected {wanted}, found {'nothing' if found is None else repr(found)[:40]}")
