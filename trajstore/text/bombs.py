"""Refusing gzip data that costs far more to read than its size suggests. What came before the refusal is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from trajstore.errors import InvalidValueError
from trajstore.values import MAX_RECORD_BYTES

_FREE_LINES, _LINES_PER_BYTE = 100_000, 10
_FREE_BYTES, _BYTES_PER_BYTE = 80 << 20, 300
_FREE_SKIPPED = 2 << 30  # What lies past a record's limit is only passed over, which is quick and stores nothing.


def limit_lines(pieces: Iterator[bytes], line_end: bytes, compressed: Callable[[], int]) -> Iterator[bytes]:
    """Each line costs time and a rejected one costs space, so a small file must not hold them by the billion."""
    lines = 0
    for piece in pieces:
        lines += piece.count(line_end)
        if lines > _FREE_LINES + _LINES_PER_BYTE * compressed():
            raise _refusal(f"{_LINES_PER_BYTE} lines a byte")
        yield piece


def limit_bytes(pieces: Iterator[bytes], compressed: Callable[[], int]) -> Iterator[bytes]:
    kept = skipped = line = 0
    for piece in pieces:
        if line > MAX_RECORD_BYTES:
            skipped += len(piece)
        else:
            kept += len(piece)
        allowed = _BYTES_PER_BYTE * compressed()
        if kept > _FREE_BYTES + allowed or skipped > max(_FREE_SKIPPED, allowed):
            raise _refusal(f"{_BYTES_PER_BYTE} times its size")
        end = piece.rfind(b"\n")
        line = line + len(piece) if end < 0 else len(piece) - end
        yield piece


def _refusal(amount: str) -> InvalidValueError:
    return InvalidValueError(
        f"the gzip data unpacks to more than {amount}, as a gzip bomb does; if it is genuine, unpack it first"
    )
