"""Checking and encoding the values that are given to `append` and `find`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from trajstore import credentials, identity, values
from trajstore.errors import InvalidTypeError, InvalidValueError

STATUSES = ("ok", "failed", "rejected", "pruned")
_encode_json = msgspec.json.Encoder().encode


def mapping(value: object, name: str) -> dict[Any, Any]:
    if not isinstance(value, Mapping) and values.fields_of(value) is None:
        raise InvalidTypeError(f"{name} must be a mapping, got {type(value).__name__}")
    result: dict[Any, Any] = values.plain(value, name)
    return result


def mapping_digest(value: Any, name: str) -> bytes:
    return identity.digest_if_flat(value) or identity.digest(mapping(value, name))


def step_number(step: object, last: int) -> int:
    result = step if type(step) is int or isinstance(step, float | str) else values.plain(step, "step")
    if type(result) is not int or not 1 <= result < 2**63:
        raise InvalidValueError(f"step must be a whole number of at least 1, got {step!r}")
    if result <= last:
        raise InvalidValueError(f"steps must increase: the last step is {last}, got {result}")
    return result


def label(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{name} must be text, got {type(value).__name__}")
    if not value.strip():
        raise InvalidValueError(f"{name} must not be empty")
    return values.storable(value)


def encode_parts(action: Any, observation: Any, env_params: Any, extra: dict[str, Any]) -> dict[str, Any]:
    """Encode a trial's values and their digests as event fields. `exact` is set if JSON would lose information.

    Credentials are masked in the stored values, but the digests are computed from the unmasked values.
    """
    writer = values.JsonWriter()
    action, action_json, action_digest = _keyed(action, "action", writer)
    env_json = env_digest = observation_json = None
    if env_params is not None:
        env_params, env_json, env_digest = _keyed(env_params, "env_params", writer)
    if observation is not None:
        observation = values.plain(observation, "observation")
        observation_json = writer.write(observation).decode()
    extra_json = writer.write(extra).decode() if extra else None
    if credentials.may_hold_secret(f"{action_json}{env_json}{extra_json}"):
        before = action_json, env_json, extra_json
        action, env_params, extra = map(credentials.mask, (action, env_params, extra))
        action_json = writer.write(action).decode()
        env_json, extra_json = (
            text and writer.write(part).decode() for text, part in ((env_json, env_params), (extra_json, extra))
        )
        # Masking counts as lossy, so that the trial's row in a mirror file is not matched by its digest.
        writer.lossy |= before != (action_json, env_json, extra_json)
    exact = None
    if writer.lossy:
        parts = {"action": action, "observation": observation, "env_params": env_params or None, "extra": extra or None}
        exact = values.pack(parts)
    texts = filter(None, (action_json, observation_json, env_json, extra_json))
    if max(len("".join(texts).encode()), len(exact or b"")) > values.MAX_RECORD_BYTES:
        raise InvalidValueError(f"the trial is {values.TOO_LARGE}")
    return {
        "action": action_json,
        "action_digest": action_digest,
        "observation": observation_json,
        "env_params": env_json if env_params else None,
        "env_digest": env_digest if env_params else None,
        "extra": extra_json,
        "exact": exact,
    }


def _keyed(value: Any, name: str, writer: values.JsonWriter) -> tuple[dict[Any, Any], str, bytes]:
    """A snapshot of a mapping, its JSON and its digest."""
    if type(value) is dict and (digest := identity.digest_if_flat(value := value.copy())):
        return value, _encode_json(value).decode(), digest
    value = mapping(value, name)
    return value, writer.write(value).decode(), identity.digest(value)
