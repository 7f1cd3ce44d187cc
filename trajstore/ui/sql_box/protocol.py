"""What the server and a worker say to each other. Each message is one line of JSON."""

from __future__ import annotations

import msgspec

from trajstore.projection.versions import Version


class Limits(msgspec.Struct, frozen=True):
    """`characters` bounds the whole result, and `cell` the characters of one value."""

    rows: int
    characters: int
    cell: int
    seconds: float = 30
    megabytes: int = 2000


class Job(msgspec.Struct, frozen=True):
    """`folder` is the folder of the store's versions."""

    query: str
    as_csv: bool
    limits: Limits
    folder: str
    version: Version


class Reply(msgspec.Struct, frozen=True):
    """Either the answer for the page, as JSON, or an error."""

    answer: str = ""
    error: str = ""
    is_out_of_memory: bool = False
