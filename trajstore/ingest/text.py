"""Reading any text file as UTF-8 lines, in bounded memory. Only the LF byte ends a line.

Compression, byte order marks, UTF-16 and CR-only line ends are undone here, once, for every format. Offsets
count the bytes that come out of this layer.
"""

from __future__ import annotations

import codecs
import gzip
import os
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import InvalidValueError
from trajstore.values import MAX_RECORD_BYTES

CHUNK_BYTES = 1 << 19
HEAD_BYTES = 1 << 16
_KEPT_OF_OVERSIZED = 1000


class Chunk(NamedTuple):
    """Whole lines without their line ends, or (`finished` false) the last line, which has none yet.

    `size` is how many bytes of the text they took. An `oversized` chunk is one line, cut to its beginning.
    """

    lines: list[bytes]
    size: int
    finished: bool = True
    oversized: bool = False


@contextmanager
def open_text(path: Path) -> Iterator[Iterator[bytes]]:
    """The file's text in pieces of UTF-8."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe must not wait for a writer.
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise InvalidValueError("not a regular file")
    with open(fd, "rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        try:
            yield _normalised(source.read(HEAD_BYTES), iter(lambda: source.read(CHUNK_BYTES), b""))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InvalidValueError(f"the gzip data is damaged or incomplete: {error}") from error


def _normalised(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    encoding = _utf16(head)
    if encoding:
        decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
        head = decoder.decode(head).encode(errors="surrogatepass")
        rest = (decoder.decode(piece).encode(errors="surrogatepass") for piece in rest)
    head = head.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in head and b"\r" in head.rstrip(b"\r"):
        head = head.replace(b"\r", b"\n")
        rest = (piece.replace(b"\r", b"\n") for piece in rest)
    yield head
    yield from rest


def _utf16(head: bytes) -> str | None:
    if head.startswith(codecs.BOM_UTF16_LE) or (len(head) >= 8 and all(head[:8:2]) and not any(head[1:8:2])):
        return "utf-16-le"
    if head.startswith(codecs.BOM_UTF16_BE) or (len(head) >= 8 and all(head[1:8:2]) and not any(head[:8:2])):
        return "utf-16-be"
    return None


def chunks(pieces: Iterator[bytes], consume: Callable[[bytes], object] = len) -> Iterator[Chunk]:
    """When a chunk is yielded, `consume` has been given exactly the bytes up to its end."""
    held: list[bytes] = []  # The line that is not finished yet.
    size = 0
    for piece in pieces:
        first = piece.find(b"\n")
        if size + (len(piece) if first < 0 else first) > MAX_RECORD_BYTES:
            held = [b"".join(part[:_KEPT_OF_OVERSIZED] for part in held)[:_KEPT_OF_OVERSIZED]]
            consume(piece if first < 0 else piece[: first + 1])
            if first < 0:
                size += len(piece)
                continue
            yield Chunk(held, size + first + 1, oversized=True)
            held, size, piece = [], 0, piece[first + 1 :]
        end = piece.rfind(b"\n") + 1
        if end:
            lines = BytesIO(b"".join([*held, piece[:end]])).readlines()  # Faster than split, and only at LF too.
            consume(piece[:end])
            yield Chunk([line.rstrip(b"\r\n") for line in lines], size + end)
            held, size = [], 0
        held.append(piece[end:])
        consume(held[-1])
        size += len(piece) - end
    if size:
        yield Chunk([b"".join(held).rstrip(b"\r")], size, finished=False, oversized=size > MAX_RECORD_BYTES)


def decode(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise InvalidValueError(
            f"byte {error.start + 1} (0x{line[error.start]:02x}) is not UTF-8; save the file as UTF-8"
        ) from None


def printable(data: bytes | Path) -> str:
    """Text for the store, from a line or a path that need not be UTF-8."""
    return os.fsencode(data).decode(errors="backslashreplace")
