"""Putting each record of a CSV file on one line, although a quoted cell may hold line breaks.

A line break in a cell becomes CR, and blank lines follow the record, so later lines keep their numbers. A stray quote
costs only its own line. The text of a shorter copy of a well-formed file is a prefix of the text of the whole, unless
the copy ends inside a cell that has a line which could be a row: that quote looks stray.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from pathlib import Path

from trajstore.errors import InvalidValueError
from trajstore.text import cells
from trajstore.text import lines as text
from trajstore.values import MAX_RECORD_BYTES

BREAK = "\r"
_MOST_LINES = 1_000_000
_PADDING = 1 << 20


def read(path: Path, encoding: str | None, delimiter: str, width: int) -> Generator[bytes]:
    """The text of a file whose header has `width` cells."""
    joiner = _Joiner(delimiter, width)
    with text.open_text(path, encoding) as pieces:
        for chunk in text.chunks(pieces):
            if chunk.oversized:
                yield joiner.give_up() + chunk.lines[0]
                yield from _too_much()
                yield b"\n" * chunk.finished
            elif chunk.finished:
                yield joiner.feed(chunk.lines)
            else:
                yield (joiner.feed(chunk.lines) + joiner.end()).rstrip(b"\n")
                return
    yield joiner.end()


def _too_much() -> Iterator[bytes]:
    """In place of the part of an oversized line that was dropped, so that the reader refuses the line too."""
    return (b" " * _PADDING for _ in range(MAX_RECORD_BYTES // _PADDING + 1))


def first(lines: list[bytes], delimiter: str) -> bytes:
    """The record that begins with the first line, or that line alone if its quote is never closed."""
    for index, line in enumerate(lines):
        count, is_open = _scan(line, delimiter, inside=index > 0)
        if not is_open:
            return BREAK.encode().join(lines[: index + 1]) if count else lines[0]
    return lines[0]


def joined(lines: list[bytes], delimiter: str, width: int) -> list[bytes]:
    """The records that these lines hold in full."""
    return [record for record in _Joiner(delimiter, width).feed(lines).split(b"\n") if record]


def _scan(line: bytes, delimiter: str, *, inside: bool) -> tuple[int, bool]:
    """How many cells the line touches, which is none if it is not CSV, and whether it ends inside quotes."""
    if inside and b'"' not in line:
        return 1, True
    opened = '"' * inside + line.decode("latin-1")
    for closing in ("", '"'):
        try:
            return len(cells.split_cells(opened + closing, delimiter)), bool(closing)
        except InvalidValueError:
            continue
    return 0, False


class _Joiner:
    def __init__(self, delimiter: str, width: int) -> None:
        self._delimiter, self._width = delimiter, width
        self._held: list[bytes] = []  # The lines of a record that is still inside quotes.
        self._cells = self._size = 0

    def feed(self, lines: list[bytes]) -> bytes:
        waiting, out = deque(lines), []
        while waiting:
            line = waiting.popleft()
            if not self._held and b'"' not in line:
                out.append(line + b"\n")
                continue
            count, is_open = _scan(line, self._delimiter, inside=bool(self._held))
            self._cells += count - bool(self._held)
            self._size += len(line) + 1
            self._held.append(line)
            # The bound on cells also bounds how often a line is looked at again.
            too_long = self._size > MAX_RECORD_BYTES or len(self._held) > _MOST_LINES or self._cells > 2 * self._width
            if is_open and not too_long:
                continue
            held = self._release()
            record = BREAK.encode().join(held)
            if held[1:] and count and not is_open and (self._is_row(record) or not any(map(self._is_row, held[1:-1]))):
                out.append(record + b"\n" * len(held))
            else:
                out.append(held[0] + b"\n")
                waiting.extendleft(reversed(held[1:]))
        return b"".join(out)

    def end(self) -> bytes:
        """A quote that is open at the end is stray if rows follow it. If not, its record may still be being written."""
        out = []
        while any(map(self._is_row, self._held[1:])):
            out.append(self._pass_over())
        return b"".join([*out, *self._release()[:1]])

    def give_up(self) -> bytes:
        out = []
        while self._held:
            out.append(self._pass_over())
        return b"".join(out)

    def _pass_over(self) -> bytes:
        stray, *rest = self._release()
        return stray + b"\n" + self.feed(rest)

    def _release(self) -> list[bytes]:
        held, self._held, self._cells, self._size = self._held, [], 0, 0
        return held

    def _is_row(self, record: bytes) -> bool:
        try:
            return any(cells.split_row(record.decode("latin-1"), self._delimiter, self._width))
        except InvalidValueError:
            return False
