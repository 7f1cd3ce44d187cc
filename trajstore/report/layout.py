"""Headings and tables for a terminal. Control characters in stored text are escaped."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TypeVar

from trajstore.export.text_formats import inert

SIZING_ROWS = 2000
_NARROWEST = 12
_T = TypeVar("_T")


def width(text: str) -> int:
    """The width of the text in terminal columns."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def heading(text: str) -> list[str]:
    return [inert(text), "=" * min(width(inert(text)), 100)]


def labelled(facts: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"{label:<13}  {text}" for label, text in facts)


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """An indented table of a report. A column whose name starts with > is set flush right."""
    names = [name.removeprefix(">") for name in columns]
    return (f"  {line}".rstrip() for line in aligned([names, *rows], [name.startswith(">") for name in columns]))


def aligned(
    rows: Iterable[Sequence[str]], flush_right: Sequence[bool], *, rule: bool = False, room: int | None = None
) -> Iterator[str]:
    """Align rows as lines, with a `rule` under the first if asked. Only the first `SIZING_ROWS` set the widths.

    If `room` is given, text cells are shortened in the middle until the lines fit in that many terminal columns.
    """
    cells = ([inert(cell) for cell in row] for row in rows)
    first = list(islice(cells, SIZING_ROWS + 1))
    widths = [max(map(width, column)) for column in zip(*first, strict=True)]
    if room is not None:
        room -= 2 * (len(widths) - 1)
        widths = [min(size, max(room, _NARROWEST)) for size in widths]
        texts = [index for index, is_number in enumerate(flush_right) if not is_number]
        while sum(widths) > room and texts and widths[widest := max(texts, key=widths.__getitem__)] > _NARROWEST:
            widths[widest] -= 1
    for row in chain(first[:1], [["-" * size for size in widths]] * rule, first[1:], cells):
        parts = []
        for text, size, right in zip(row, widths, flush_right, strict=True):
            if room is not None and not right and width(text) > size:
                text = f"{text[: (size - 1) // 2]}…{text[-(size // 2) :]}" if size > 1 else "…"
            padding = " " * (size - width(text))
            parts.append(padding + text if right else text + padding)
        yield "  ".join(parts).rstrip()


def apart(blocks: Iterable[Iterable[str]]) -> Iterator[str]:
    """The lines of all non-empty blocks, with a blank line between blocks."""
    for index, block in enumerate(filter(None, map(list, blocks))):
        yield from [""] * bool(index)
        yield from block


def evenly(rows: Sequence[_T], most: int) -> list[_T]:
    """Pick at most `most` evenly spaced rows, including the first and the last. `rows` must not be empty."""
    return [rows[place] for place in sorted({round(step * (len(rows) - 1) / (most - 1)) for step in range(most)})]
