"""Reading any text file as UTF-8 lines, in bounded memory. Only the LF byte ends a line.

Compression, byte order marks, UTF-16, CR line ends and JSON arrays are undone here, once, for every format. Offsets
count the bytes that come out of this layer.
"""

from __future__ import annotations

import codecs
import gzip
import os
import re
import stat
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from io import BufferedReader, BytesIO, FileIO
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import InvalidValueError
from trajstore.text import bombs, json_array
from trajstore.text.encodings import decode as decode
from trajstore.values import MAX_RECORD_BYTES, TOO_LARGE

CHUNK_BYTES = 120 << 10  # What a chunk decodes to fits a core's cache, and glibc maps no memory for one.
HEAD_BYTES = 1 << 16
HEAD_LINES = 100  # A header is looked for among so many.
SPOOL_PREFIX = "trajstore-stdin-"
_SPOOL = re.compile(rf"\A.*/{SPOOL_PREFIX}\w+(?=/|\Z)", re.DOTALL)
_KEPT_OF_OVERSIZED = 1000
_CR_ENDS_FIRST_LINE = re.compile(rb"[^\r\n]*+\r++[^\n]")
_CR_BEFORE_RECORD = re.compile(rb"\r(?=[0-9{])")


class Chunk(NamedTuple):
    """Whole lines without their line ends, or (`finished` false) the last line, which has none yet.

    `size` is how many bytes of the text they took. An `oversized` chunk is one line, cut to its beginning.
    """

    lines: list[bytes]
    size: int
    finished: bool = True
    oversized: bool = False


@contextmanager
def open_text(path: Path, *, as_document: bool = False) -> Iterator[Iterator[bytes]]:
    """The file's text in pieces. A JSON array of objects comes as one element a line, unless read `as_document`."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a named pipe must not wait for a writer.
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise InvalidValueError("not a regular file")
        read: Callable[[int], bytes] = partial(os.read, fd)  # A file object would cost more than a small file's text.
        head = read(HEAD_BYTES)
        is_packed = head.startswith(b"\x1f\x8b")
        if is_packed:
            file = BufferedReader(FileIO(fd, closefd=False))
            file.seek(0)
            read = gzip.GzipFile(fileobj=file).read
            head = read(HEAD_BYTES)
        pieces = _normalised(head, iter(partial(read, CHUNK_BYTES), b""))
        head = next(pieces)
        if is_packed:
            pieces = bombs.limit_bytes(pieces, file.tell)
        is_array = not as_document and json_array.begins(head)
        pieces = json_array.as_lines(head, pieces) if is_array else chain([head], pieces)
        if is_packed and not as_document:
            pieces = bombs.limit_lines(pieces, b"}\n" if is_array else b"\n", file.tell)
        yield pieces
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InvalidValueError(f"the gzip data is damaged or incomplete: {error}") from error
    finally:
        os.close(fd)


def read_document(path: Path) -> str:
    """All the text of a file that is one record."""
    content = bytearray()
    with open_text(path, as_document=True) as pieces:
        for piece in pieces:
            content += piece
            if len(content) > MAX_RECORD_BYTES:
                raise InvalidValueError(f"the document is {TOO_LARGE}")
    return decode(bytes(content))


def _normalised(head: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    encoding = _wide_encoding(head)
    if encoding:
        decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
        head = decoder.decode(head).encode(errors="surrogatepass")
        rest = (decoder.decode(piece).encode(errors="surrogatepass") for piece in rest)
    head = head.removeprefix(codecs.BOM_UTF8)
    return _with_lf(chain([head], rest), only_cr=bool(_CR_ENDS_FIRST_LINE.match(head)))


def _with_lf(pieces: Iterator[bytes], only_cr: bool) -> Iterator[bytes]:
    """A lone CR ends a line where the first line ends so, or where a record seems to follow it."""
    held = b""
    for piece in pieces:
        piece = held + piece
        piece, held = (piece[:-1], b"\r") if piece.endswith(b"\r") else (piece, b"")
        if only_cr:
            piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        elif b"\r" in piece:
            piece = _CR_BEFORE_RECORD.sub(b"\n", piece)
        yield piece
    if held:
        yield b"\n" if only_cr else held


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        raise InvalidValueError("it is UTF-32; save the file as UTF-8")
    if head.startswith(codecs.BOM_UTF16_LE) or (len(head) >= 8 and all(head[:8:2]) and not any(head[1:8:2])):
        return "utf-16-le"
    if head.startswith(codecs.BOM_UTF16_BE) or (len(head) >= 8 and all(head[1:8:2]) and not any(head[:8:2])):
        return "utf-16-be"
    return None


def chunks(pieces: Iterator[bytes], consume: Callable[[bytes | memoryview], object] = len) -> Iterator[Chunk]:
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
            whole = memoryview(piece)[:end]
            lines = BytesIO(b"".join([*held, whole])).readlines()  # Faster than split, and only at LF too.
            consume(whole)
            yield Chunk([line.rstrip(b"\r\n") for line in lines], size + end)
            held, size = [], 0
        held.append(piece[end:])
        consume(held[-1])
        size += len(piece) - end
    if size:
        yield Chunk([b"".join(held).rstrip(b"\r")], size, finished=False, oversized=size > MAX_RECORD_BYTES)


def printable(data: bytes | Path) -> str:
    """Text for the store, from a line or a path that need not be UTF-8.

    The temporary folder that holds a copy of standard input is `<stdin>`, in messages and in what names a source.
    """
    if isinstance(data, bytes):
        return data.decode(errors="backslashreplace")
    shown = str(data)
    if not shown.isascii():
        shown = printable(os.fsencode(shown))
    return _SPOOL.sub("<stdin>", shown) if SPOOL_PREFIX in shown else shown
