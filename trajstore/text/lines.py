"""Reading any text file as UTF-8 lines, in bounded memory. Only the LF byte ends a line.

Compression, byte order marks, encodings, CR line ends and JSON arrays are undone here, once, for every format. Offsets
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
from trajstore.text.encodings import as_utf8
from trajstore.text.encodings import decode as decode
from trajstore.values import MAX_RECORD_BYTES, TOO_LARGE

BOM = codecs.BOM_UTF8
CHUNK_BYTES = 120 << 10  # What a chunk decodes to fits a core's cache, and glibc maps no memory for one.
HEAD_BYTES = 1 << 16
HEAD_LINES = 100  # A header is looked for among so many.
SPOOL_PREFIX = "trajstore-stdin-"
_SPOOL = re.compile(rf"\A.*/{SPOOL_PREFIX}\w+(?=/|\Z)", re.DOTALL)
_KEPT_OF_OVERSIZED = 1000
_MOST_HEAD_BYTES = 1 << 24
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
def open_text(path: Path, encoding: str | None = None, *, as_document: bool = False) -> Iterator[Iterator[bytes]]:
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
        pieces = as_utf8(head, iter(partial(read, CHUNK_BYTES), b""), encoding)
        head = next(pieces).removeprefix(BOM)
        pieces = _with_lf(chain([head], pieces), only_cr=bool(_CR_ENDS_FIRST_LINE.match(head)))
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
    except UnicodeError as error:
        raise InvalidValueError(f"it cannot be decoded: {error}") from error
    finally:
        os.close(fd)


def read_document(path: Path, encoding: str | None = None) -> str:
    """All the text of a file that is one record."""
    content = bytearray()
    with open_text(path, encoding, as_document=True) as pieces:
        for piece in pieces:
            content += piece
            if len(content) > MAX_RECORD_BYTES:
                raise InvalidValueError(f"the document is {TOO_LARGE}")
    return decode(bytes(content))


def head_of(pieces: Iterator[bytes]) -> list[bytes]:
    """The first lines of a text, by which its format is recognised."""
    head: list[bytes] = []

    def within_reach() -> Iterator[bytes]:
        """Once there is a line to go by, the end of an oversized one is not worth looking for."""
        size = 0
        for piece in pieces:
            if size > MAX_RECORD_BYTES + _MOST_HEAD_BYTES and any(head):
                return
            size += len(piece)
            yield piece

    for chunk in chunks(within_reach()):
        head += chunk.lines[:HEAD_LINES]
        if len(head) >= HEAD_LINES or sum(map(len, head)) > _MOST_HEAD_BYTES:
            break
    return head


def read_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[bytes, Chunk]]:
    """Each line of a file, with the chunk that says whether it is finished or oversized."""
    with open_text(path, encoding) as pieces:
        yield from ((line, chunk) for chunk in chunks(pieces) for line in chunk.lines)


def is_already_read_as(path: Path, encoding: str) -> bool:
    """Whether naming this encoding gives the same text as not naming it, but in other bytes."""
    pairs = zip(read_lines(path), read_lines(path, encoding), strict=False)
    try:
        agreed = {decode(plain) == decode(named) for (plain, _), (named, _) in pairs if plain != named}
    except InvalidValueError:
        return False
    return agreed == {True}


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
