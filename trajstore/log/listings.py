"""Listings: the paths and hashes of several files, in the format that `sha256sum` prints and checks.

A saved folder, and the code of a manifest, are each kept as their files and one listing. A file whose content was not
kept is on a comment line.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

_LINE = re.compile(rb"(# )?\\?([0-9a-f]{64})  ((?:[^\\\0]|\\[\\nr])+)")
_ESCAPES = {b"\\": rb"\\", b"\n": rb"\n", b"\r": rb"\r"}
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}


class Entry(NamedTuple):
    path: str
    hash: str
    kept: bool = True


def encode(entries: Iterable[Entry]) -> bytes:
    lines = []
    for entry in sorted(entries, key=lambda entry: os.fsencode(entry.path)):
        path, escapes = re.subn(rb"[\\\n\r]", lambda found: _ESCAPES[found[0]], os.fsencode(entry.path))
        lines.append(b"# " * (not entry.kept) + b"\\" * bool(escapes) + entry.hash.encode() + b"  " + path + b"\n")
    return b"".join(lines)


def decode(data: bytes) -> list[Entry]:
    entries = []
    for number, line in enumerate(data.removesuffix(b"\n").split(b"\n"), 1):
        if not (match := _LINE.fullmatch(line)):
            raise ValueError(f"line {number} is not a hash and a path")
        path = re.sub(rb"\\.", lambda found: _UNESCAPES[found[0]], match[3])
        entries.append(Entry(os.fsdecode(path), match[2].decode(), kept=not match[1]))
    return entries
