"""Headings and tables for a terminal. Stored text is spelled out, so it can never act on one."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from trajstore.export.text_formats import inert

_T = TypeVar("_T")


def width(text: str) -> int:
    """In a terminal's columns."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def heading(text: str) -> list[str]:
    return [inert(text), "=" * min(width(inert(text)), 100)]


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """A column whose name starts with > is set flush right."""
    cells = [[inert(cell) for cell in row] for row in ([name.removeprefix(">") for name in columns], *rows)]
    widths = [max(map(width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = ""
        for name, cell, room in zip(columns, row, widths, strict=True):
            padding = " " * (room - width(cell))
            line += "  " + (padding + cell if name.startswith(">") else cell + padding)
        yield line.rstrip()


def apart(blocks: Iterable[Iterable[str]]) -> Iterator[str]:
    """The lines of the blocks that have any, with a blank one between them."""
    for index, block in enumerate(filter(None, map(list, blocks))):
        yield from [""] * bool(index)
        yield from block


def evenly(rows: Sequence[_T], most: int) -> list[_T]:
    """At most so many of the rows, of which there are some, with the first and the last."""
    return [rows[place] for place in sorted({round(step * (len(rows) - 1) / (most - 1)) for step in range(most)})]
