"""Splitting one line of CSV. A record is one line, so an open quote spoils that line and never the next."""

from __future__ import annotations

import re
from functools import cache

from trajstore.errors import InvalidValueError
from trajstore.ingest.literals import parse_literal

DELIMITERS = ",;\t|"
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    space = " " if delimiter == "\t" else " \t"
    return re.compile(rf'[{space}]*+(?:"((?:[^"]++|"")*+)"[{space}]*+|(?!")([^{delimiter}]*+))([{delimiter}]|\Z)')


def split_cells(line: str, delimiter: str = ",") -> list[str]:
    pattern, start = _cell(delimiter), 0
    cells: list[str] = []
    while True:
        match = pattern.match(line, start)
        if match is None:
            raise InvalidValueError(f"the quote that opens cell {len(cells) + 1} is not closed where the cell ends")
        quoted = match[1]
        cells.append(quoted.replace('""', '"') if quoted is not None else line[start : match.start(3)])
        if not match[3]:
            return cells
        start = match.end()


def split_row(line: str, delimiter: str, width: int) -> list[str]:
    """Exactly `width` cells. Empty ones beyond that, as spreadsheets leave them, are dropped."""
    cells = split_cells(line, delimiter)
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        raise InvalidValueError(f"expected {width} cells as in the header, found {len(cells)}")
    return cells[:width]


def parse_number(cell: str, delimiter: str) -> object:
    """The value of a cell that should hold a number; None if it is empty."""
    text = cell.strip()
    if _DECIMAL_COMMA.fullmatch(text):
        if delimiter != ";" and _THOUSANDS.fullmatch(text):
            raise InvalidValueError(f"the comma in {text!r} could mark decimals or thousands; write it with a point")
        text = text.replace(",", ".")
    return parse_literal(text) if text else None


def guess_value(cell: str) -> object:
    """The value of a cell that was written with `str`, which loses types: what it reads as, else its text."""
    if not cell:
        return None
    try:
        value = parse_literal(cell)
    except InvalidValueError:
        return cell
    is_word = cell.isalpha() and cell not in ("True", "False", "nan", "inf")
    return cell if is_word or cell[0] in "'\"" else value
