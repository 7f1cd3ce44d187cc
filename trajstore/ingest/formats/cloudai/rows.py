"""A trajectory row, as much of it as the join with its sidecars needs."""

from __future__ import annotations

from typing import NamedTuple

Result = tuple[bytes, str, bytes]  # The action's digest, the reward's repr and the observation's JSON.


class Row(NamedTuple):
    chain: int
    step: int
    action: bytes
    env_digest: bytes | None
    result: Result
