"""Splitting one line of CSV. A record is one line, so an open quote spoils that line and never the next."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Iterable
from functools import cache

from trajstore.errors import InvalidValueError
from trajstore.text import numbers, text_cells
from trajstore.text.literals import parse_literal

DELIMITERS = ",;\t|"
SPREADSHEET_WORDS = {"TRUE": True, "FALSE": False}
_BLANK = b' \t"' + DELIMITERS.encode()
_MOST_CELLS = 1_000_000
PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]++(?:e[-+][0-9]++)?)?")
_DECIMAL_POINT = re.compile(r"\s*[-+]?\d+\.\d+(?:[eE][-+]?\d+)?\s*")


@cache
def _cell(delimiter: str) -> re.Pattern[str]:
    space = " \r" if delimiter == "\t" else " \t\r"
    return re.compile(rf'[{space}]*+(?:"((?:[^"]++|"")*+)"[{space}]*+|(?!")([^{delimiter}]*+))([{delimiter}]|\Z)')


def split_cells(line: str, delimiter: str = ",") -> list[str]:
    """The cells. Spaces around a quoted one are dropped."""
    parts = line.split('"', _MOST_CELLS)
    if len(parts) == 1 and len(line) < _MOST_CELLS:
        return line.split(delimiter)
    if len(parts) % 2 and len(line) < _MOST_CELLS and "\0" not in line:
        cells = "\0".join(parts[::2]).split(delimiter)
        if cells.count("\0") == len(parts) // 2:  # Each quoted part is a whole cell.
            quoted = iter(parts[1::2])
            return [next(quoted) if cell == "\0" else cell for cell in cells]
    return _split_exactly(line, delimiter)


def _split_exactly(line: str, delimiter: str) -> list[str]:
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
        if len(cells) == _MOST_CELLS:
            raise InvalidValueError(f"the line has more than {_MOST_CELLS:,} cells")
        start = match.end()


def quoted(line: str, delimiter: str) -> list[bool]:
    """For each cell of a line that `split_cells` accepts, whether it is in quotes."""
    return [match[1] is not None for match in _cell(delimiter).finditer(line)]


def is_filler(line: bytes, preamble: Collection[bytes]) -> bool:
    """Whether the line is blank, Excel's `sep=;` or one of the `preamble`, perhaps as a joined file's first line."""
    line = line.removeprefix(codecs.BOM_UTF8)
    return line in preamble or line.strip(_BLANK) in (b"", b"sep=")


def split_row(line: str, delimiter: str, width: int) -> list[str]:
    """Exactly `width` cells. Empty ones beyond that, as spreadsheets leave them, are dropped."""
    cells = split_cells(line, delimiter)
    if len(cells) == width:
        return cells
    if len(cells) < width or any(cell.strip() for cell in cells[width:]):
        raise InvalidValueError(f"expected {width} cells as in the header, found {len(cells)}")
    return cells[:width]


def parse_number(cell: str, delimiter: str) -> object:
    """The value of a cell that should hold a number; None if it is empty."""
    if plain := PLAIN_NUMBER.fullmatch(cell):
        return float(cell) if plain[1] else int(cell)
    if (number := numbers.read(cell, delimiter)) is not None:
        return number
    return parse_literal(text) if (text := cell.strip()) else None


def has_decimal_commas(row: Iterable[str], delimiter: str) -> bool:
    """Whether `0,5` in this row is a number. Beside a number with a decimal point it is text."""
    return delimiter != "," and not any(map(_DECIMAL_POINT.fullmatch, row))


def is_decimal_comma(cell: str) -> bool:
    return numbers.DECIMAL_COMMA.fullmatch(cell) is not None


def saved_value(cell: str, delimiter: str, *, decimal_commas: bool, name: str = "") -> object:
    """`guess_value`, and a spreadsheet's spellings too where the delimiter shows that the file was saved again."""
    if delimiter != "," and cell in SPREADSHEET_WORDS:
        return SPREADSHEET_WORDS[cell]
    if text_cells.is_text(cell, name):
        return cell
    return parse_number(cell, delimiter) if decimal_commas and is_decimal_comma(cell) else guess_value(cell)


def guess_value(cell: str) -> object:
    """The value of a cell that was written with `str`, which loses types: what it reads as, else its text."""
    if not cell:
        return None
    try:
        value = parse_literal(cell)
    except InvalidValueError:
        return cell
    is_word = cell.isalpha() and cell not in ("True", "False", "nan", "inf")
    is_bracketed = cell[0] == "(" and not isinstance(value, list)
    return cell if is_word or is_bracketed or cell[0] in "'\"" else value
