"""Telling text that only looks like a number, such as the commit 52e1907 or the version 3.10, from a number.

CSV has no types, so the evidence is the cell, its column's name, its quotes, and the column's first cells.
A word beside numbers proves nothing, because a parameter may well be `auto` or 32.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache
from unicodedata import normalize

from trajstore.text.numbers import MISSING

NUMBER = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
# Nobody writes a number with zeros in front, or with a long run of digits around an unsigned exponent.
_NEVER_A_NUMBER = re.compile(r"0[0-9]++(?:\.[0-9]*+|[eE][0-9]++)?|(?=.{7})[0-9]++[eE][0-9]++|[0-9]++[eE][3-9][0-9]{2,}")
_HUGE = re.compile(r"[1-9][eE]30[0-8]")
_HASH = re.compile(r"(?=.*[a-f])(?=.*[0-9])[0-9a-f]{6,64}", re.IGNORECASE)
_VERSION = re.compile(
    r"v[0-9]++\.[0-9]++\S*+|[0-9]++\.[0-9]++(?:\.[0-9]{1,2}(?![0-9])|[-.]?(?:rc|a|b|dev|post)[0-9])\S*+"
)
_SHORT_VERSION = re.compile(r"[1-9][0-9]*+\.[0-9]{1,2}")
_LOSES_DIGITS = re.compile(r"[0-9]++(?:\.[0-9]+0|[eE][0-9]++)")
_HASH_NAME = re.compile(r"(?:.* )?(?:commit|sha|sha1|sha256|md5|hash|checksum|digest)")
_LABEL_NAME = re.compile(
    r"(?:.* )?(?:id|uuid|name|tag|label|rev|revision|version|ver|release|build|branch|firmware|driver"
    r"|cuda|cudnn|nccl|rocm|python|py|torch|pytorch|gcc|ubuntu)"
)


def words(name: str) -> str:
    """A column's name as lower-case words with spaces between them."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("([a-z])([A-Z])", r"\1 \2", normalize("NFKC", name)).lower()))


@lru_cache(4096)
def _names_labels(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(words(name)) or _HASH_NAME.fullmatch(words(name)))


def is_text(cell: str, name: str = "") -> bool:
    """Whether a cell that reads as a number is text, judged by itself and its column's name."""
    if _NEVER_A_NUMBER.fullmatch(cell):
        return not _HUGE.fullmatch(cell)
    return bool(_LOSES_DIGITS.fullmatch(cell)) and _names_labels(name)


def is_text_column(name: str, cells: Collection[str]) -> bool:
    """Whether every number in a column is text, judged by the different cells that it begins with."""
    numeric = {cell for cell in cells if NUMBER.fullmatch(cell)}
    others = {cell for cell in cells if cell not in numeric and cell not in MISSING and len(cell) < 200}
    if _HASH_NAME.fullmatch(words(name)) and any(len(cell) >= 6 for cell in cells):
        return True
    if any(_HASH.fullmatch(cell) or _VERSION.fullmatch(cell) for cell in others):
        return True
    if any(is_text(cell, name) for cell in numeric):
        # A single 1000e10 or 05 does not make text of the measurements around it.
        return _names_labels(name) or all(cell.isalnum() for cell in numeric)
    fragile = set(filter(_LOSES_DIGITS.fullmatch, numeric))
    if fragile and len(others) >= max(len(numeric), 2):
        return True
    # No program writes both 3.9 and 3.10 as numbers.
    short = {cell for cell in numeric if cell[-2:-1] == "."}
    return all(map(_SHORT_VERSION.fullmatch, numeric)) and any(
        (cell[:-1] in short and not cell.endswith(".00")) or (short and cell.endswith(".10")) for cell in fragile
    )
