"""A trajectory row, as much of it as the join with its sidecars needs."""

from __future__ import annotations

from typing import NamedTuple

from trajstore.ingest.resume.stored import Result


class Row(NamedTuple):
    chain: int
    step: int
    action: bytes
    env_digest: bytes | None
    result: Result
