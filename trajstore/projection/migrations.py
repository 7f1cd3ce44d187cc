"""The schema of a slot: the numbered files in `migrations/`, applied in order to each new slot.

A slot records a hash of the migrations that created it. If the hash differs from the current one, the slot is
discarded and projected again from the log.
"""

from __future__ import annotations

import re
from functools import cache
from hashlib import blake2b
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


@cache
def script() -> str:
    folder = _PACKAGE / "migrations"  # Where the wheel has them; a checkout has them beside the package.
    files = sorted((folder if folder.is_dir() else _PACKAGE.parent / "migrations").glob("[0-9]*.sql"))
    return re.sub(r"--.*\n", "", "".join(file.read_text(encoding="utf-8") for file in files))


def schema_id() -> str:
    return blake2b(script().encode(), digest_size=8).hexdigest()


@cache
def tables() -> dict[str, dict[str, str]]:
    """The type of each column of each table."""
    found = {
        name: {part.split()[0]: part.split()[1] for part in body.split(",")}
        for name, body in re.findall(r"CREATE TABLE (\w+) \((.*?)\);", script(), re.DOTALL)
    }
    for name, column, kind in re.findall(r"ALTER TABLE (\w+) ADD COLUMN (\w+) (\w+)", script()):
        found[name][column] = kind
    return found
