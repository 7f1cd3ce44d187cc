"""The identity of a trial: a hash that is equal for trials with the same action, env_params and components.

The encoding is specified in docs/identity.md and never changes. Each part has its own digest because `env_params` can
arrive in a sidecar file long after the action. The digests are combined with MD5 because SQL can compute it too. The
input of MD5 is three BLAKE2b digests, not user data.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from hashlib import blake2b, md5
from typing import Any

import msgspec

from trajstore.values import canonical

DIGEST_SIZE = 16
_NEGATIVE_ZERO = b"\xcb\x80\0\0\0\0\0\0\0"
# Matches -0.0, NaN and the infinities. A false match only costs the slower encoding.
_NEEDS_CANONICAL_FLOAT = re.compile(rb"\xcb(?:\x80\0|[\x7f\xff][\xf0-\xff])")
_SCALARS = frozenset((str, int, float, bool, type(None)))
_pack_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_BLANK = blake2b(digest_size=DIGEST_SIZE)  # Copying a hasher is cheaper than creating one.


def digest(value: Any) -> bytes:
    """The 128-bit digest of a plain value."""
    return blake2b(canonical(value), digest_size=DIGEST_SIZE).digest()


EMPTY = digest({})


def digests_of_json(values: Sequence[Any]) -> list[bytes]:
    """`digest` of each value, fast, for values that were decoded from strict JSON. A struct stands for a dict."""
    try:
        encoded = list(map(_pack_sorted, values))
    except OverflowError:
        encoded = list(map(canonical, msgspec.to_builtins(values)))
    if _NEGATIVE_ZERO in b"".join(encoded):
        encoded = [
            canonical(msgspec.to_builtins(value)) if _NEGATIVE_ZERO in data else data
            for value, data in zip(values, encoded, strict=True)
        ]
    digests = []
    for data in encoded:
        hasher = _BLANK.copy()
        hasher.update(data)
        digests.append(hasher.digest())
    return digests


def combine(action: bytes, env_params: bytes | None = None, components: bytes | None = None) -> str:
    """The identity, as 32 hex digits, from the digests of its parts."""
    return md5(key(action, env_params, components), usedforsecurity=False).hexdigest()


def key(action: bytes, env_params: bytes | None, components: bytes | None) -> bytes:
    """The concatenated digests that `combine` hashes into the identity. None stands for an empty part."""
    return action + (env_params or EMPTY) + (components or EMPTY)


def digest_if_flat(value: Any) -> bytes | None:
    """A fast `digest` for a dict of scalars that strict JSON holds exactly. Returns None for any other value."""
    if type(value) is not dict or not _SCALARS.issuperset(map(type, value.values())):
        return None
    try:
        data = _pack_sorted(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return None if _NEEDS_CANONICAL_FLOAT.search(data) else blake2b(data, digest_size=DIGEST_SIZE).digest()


def short_id(*parts: str) -> int:
    """A stable signed 64-bit key for a name or a path."""
    return int.from_bytes(digest(list(parts))[:8], "big", signed=True)


def run_id(*parts: str) -> str:
    return digest(list(parts))[:8].hex()


def named_run_id(name: str) -> str:
    """The id of a run that is identified by its name, whether recorded from Python or read from a CloudAI tree."""
    return run_id("name", name)
