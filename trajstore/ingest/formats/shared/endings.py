"""The end of a file, which tells cheaply whether it was cut short."""

from __future__ import annotations

import os
from pathlib import Path


def last_bytes(path: Path, count: int = 8) -> bytes:
    with path.open("rb") as stream:
        stream.seek(max(stream.seek(0, os.SEEK_END) - count, 0))
        return stream.read(count)
