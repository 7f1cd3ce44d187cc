"""Presenting a JSON array of objects as one element a line, in bounded memory.

Nothing is parsed or repaired here: a damaged element becomes a damaged line. The next element is found again by its
indentation or its first key. Elements keep their line numbers as long as no two share a line, and the text of a
shorter copy is a prefix of the text of the whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_START = re.compile(rb'\s*+\[(\s*+)(\{(?:"\w{1,60}":)?)')
_BETWEEN = re.compile(rb"[\s,\]]*+")
_NEXT_ARRAY = re.compile(rb"(?:\xef\xbb\xbf)?\[")
_STRING = rb'(?:[^"\\\n]++|\\[^\n])*+'
_IN_STRING = re.compile(_STRING)
_IN_BRACKETS = re.compile(rb'(?:[^"{}\[\]\n]++|"%s"(?=[\s,:\]}]))*+' % _STRING)
_IN_SCALAR = re.compile(rb'[^"{}\[\]\n,]*+')
_GOES_ON = re.compile(rb'\s*+(?:\}|,?\s*+"\w*+"\s*+:)')  # After a brace too many, which must not end the element.
_LOOKAHEAD = 256
_NEWLINE, _QUOTE = b'\n"'


def begins(head: bytes) -> bool:
    return _START.match(head) is not None


def as_lines(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    splitter = _Splitter(head)
    for piece in rest:
        yield splitter.feed(piece, _LOOKAHEAD)
    yield splitter.feed(b"", 0)


class _Splitter:
    def __init__(self, head: bytes) -> None:
        start = _START.match(head)
        assert start is not None
        _, own_line, indent = start[1].rpartition(b"\n")
        self._first_key = start[2] if len(start[2]) > 1 else None
        # Without indentation, a brace alone on its line may as well be a nested object's.
        self._line_start = b"\n" + indent + (b"{" if indent else b'{"') if own_line else None
        self._held = head[start.start(2) :]
        self._owed = head.count(b"\n", 0, start.start(2))  # Line ends read and not yet written.
        self._depth = 0
        self._in_element = self._in_string = self._closed = False
        self._out: list[bytes] = []

    def feed(self, piece: bytes, lookahead: int) -> bytes:
        data = self._held + piece
        limit, at = len(data) - lookahead, 0
        while at < limit:
            if not self._in_element:
                at = self._skip_gap(data, at, limit)
            elif self._in_string:
                at = self._scan_string(data, at, limit)
            else:
                at = self._scan(data, at, limit)
        self._held = data[at:]
        text, self._out = b"".join(self._out), []
        return text

    def _skip_gap(self, data: bytes, at: int, limit: int) -> int:
        end = _end(_BETWEEN, data, at, limit)
        self._owed += data.count(b"\n", at, end)
        gap = data[at:end].rstrip()
        self._closed = gap.endswith(b"]") if gap else self._closed
        self._in_element = end < limit
        if self._in_element:
            if self._closed and (joined := _NEXT_ARRAY.match(data, end)):  # Two files, one after the other.
                end, self._in_element = joined.end(), False
            self._closed = False
        if self._owed > 0:
            self._out.append(b"\n" * self._owed)
            self._owed = 0
        return end

    def _finish(self) -> None:
        self._out.append(b"\n")
        self._owed -= 1
        self._depth, self._in_element, self._in_string = 0, False, False

    def _scan_string(self, data: bytes, at: int, limit: int) -> int:
        end = _end(_IN_STRING, data, at, min(limit + 1, len(data)))
        if end > at and self._first_key and data.startswith(self._first_key, end - 1):
            self._out.append(data[at : end - 1])  # This quote opens the next element's first key: one was lost.
            self._finish()
            return end - 1
        self._out.append(data[at:end])
        if end >= limit:
            return end
        if data[end] == _NEWLINE:
            self._out.append(b"\t")  # No more valid in a string than the line end.
            self._in_string = False
            return end
        self._in_string = data[end] != _QUOTE
        self._out.append(data[end : end + 1])
        return end + 1

    def _scan(self, data: bytes, at: int, limit: int) -> int:
        end = _end(_IN_BRACKETS if self._depth else _IN_SCALAR, data, at, limit)
        self._out.append(data[at:end])
        if end == limit:
            return end
        byte = data[end]
        if not self._depth and byte in b",]\n":
            self._finish()
            return end
        if byte == _NEWLINE:
            if self._line_start and data.startswith(self._line_start, end):
                self._finish()
            else:
                self._out.append(b" ")
            self._owed += 1
            return end + 1
        self._out.append(data[end : end + 1])
        if byte == _QUOTE:
            self._in_string = True
        elif byte in b"{[":
            self._depth += 1
        elif self._depth > 1:
            self._depth -= 1
        elif not _GOES_ON.match(data, end + 1, end + _LOOKAHEAD):
            self._finish()
        return end + 1


def _end(pattern: re.Pattern[bytes], data: bytes, start: int, limit: int) -> int:
    match = pattern.match(data, start, limit)
    return match.end() if match else start
