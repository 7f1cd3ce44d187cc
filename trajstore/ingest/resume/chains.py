"""Reading a source file as blocks of chained lines, from its beginning or from a cursor that still fits it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import chain as concatenate
from typing import TypeVar

from xxhash import xxh3_128

from trajstore import credentials, values
from trajstore.events import Cursor, Rows
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.memory import Rereader
from trajstore.ingest.sources import Source
from trajstore.text import lines as text
from trajstore.text.encodings import windows_1252_warning

# For an event that ends where no cursor can be taken. Reading never resumes from it.
NO_CURSOR = Cursor(size=0, digest=b"", offset=0, line=0, ordinal=0, position=0, chain=b"")
_T = TypeVar("_T")
_BRACE = ord("{")
_BLANK = blake2b(digest_size=8)  # A copy of it is cheaper than a new one.


@dataclass
class Block:
    """Consecutive lines that are not filler. A line's chain is the hash of the line and of the chain before it."""

    lines: list[bytes]
    numbers: Sequence[int]
    chains: list[bytes]
    ordinal: int
    finished: bool
    oversized: bool
    previous: bytes = b""  # The chain before the first line.
    fingerprint: Callable[[bytes], bytes] | None = None
    damaged: dict[bytes, str] | None = None  # Lines that no parser may read, with the reason.
    cursor: Cursor = NO_CURSOR  # The point just past its finished lines.
    rows: Rows | None = None  # If a worker has parsed the lines already.

    def chain_with(self, index: int, line: bytes) -> int:
        """The chain that `line` would have in the place of the line at `index`."""
        before = self.chains[index - 1] if index else self.previous
        line = self.fingerprint(line) if self.fingerprint else line
        return chain_id(_chains(before, [line])[0])


def parse_block(parser: Parser, block: Block, start: int = 0, end: int | None = None) -> Rows:
    if block.oversized:
        return Rows(step=[None], reward=[None], bad={0: (values.TOO_LARGE, shown(block.lines[0]))})
    lines, damaged = block.lines[start:end], block.damaged
    if not damaged:
        return block.rows if block.rows is not None and len(lines) == len(block.lines) else parser.parse(lines)
    rows = parser.parse([b"\xff" if line in damaged else line for line in lines])  # Every parser rejects this byte.
    rows.bad.update({index: (damaged[line], shown(line)) for index, line in enumerate(lines) if line in damaged})
    return rows


def shown(line: bytes) -> str:
    """A line as a message or the store may show it."""
    return credentials.mask_text(text.printable(line))


def _chains(link: bytes, lines: Iterable[bytes]) -> list[bytes]:
    chains = []
    for line in lines:
        hasher = _BLANK.copy()
        hasher.update(link + line)
        link = hasher.digest()
        chains.append(link)
    return chains


def _filler_in(lines: list[bytes], parser: Parser) -> set[int]:
    """The indexes of the lines that hold no record."""
    if parser.fingerprint:
        return {index for index, line in enumerate(lines) if parser.is_filler(line)}
    return {index for index, line in enumerate(lines) if _BRACE not in line and parser.is_filler(line)}


def _begins(header: bytes, line: bytes) -> bool:
    return header.lower().startswith(line.removeprefix(text.BOM).lower()) or text.BOM.startswith(line)


def _without(items: list[_T], indexes: set[int]) -> list[_T]:
    if max(indexes) < len(indexes):  # Only the first ones, as a header is.
        return items[len(indexes) :]
    return [item for index, item in enumerate(items) if index not in indexes]


def chain_id(chain: bytes) -> int:
    return int.from_bytes(chain, "little", signed=True)


def fitting_cursor(source: Source, cursors: Sequence[Cursor]) -> Cursor | None:
    """The furthest cursor whose bytes the file still begins with."""
    if not cursors:
        return None
    with source.open() as pieces:
        again, by_size = Rereader(pieces, source.salt), sorted(cursors, key=lambda cursor: cursor.size)
        fitting = [cursor for cursor in by_size if again.digest_at(cursor.size) == cursor.digest]
    return fitting[-1] if fitting else None


class FileChangedError(Exception):
    """The file was rewritten between two looks at it."""


class BlockReader:
    """After each block, the attributes describe the point just past its finished lines."""

    def __init__(self, source: Source, parser: Parser, start: Cursor | None = None) -> None:
        self._source = source
        self._parser = parser
        self._start = start
        self.warnings: list[str] = []
        self._hasher = xxh3_128(source.salt)
        self._fingerprint = parser.fingerprint
        self._other_header = 0  # The number of the line, while the lines are under it.
        self.size = self.offset = start.offset if start else 0
        self.line = start.line if start else 0
        self.ordinal = start.ordinal if start else 0
        self.chain = start.chain if start else _chains(b"%d:" % source.id, [parser.header + source.salt])[0]

    def __iter__(self) -> Iterator[Block]:
        with self._source.open() as pieces:
            rest = self._skip_to(self._start, pieces) if self._start else pieces
            yield from map(self._block, text.chunks(rest, self._hasher.update))

    def _skip_to(self, start: Cursor, pieces: Iterator[bytes]) -> Iterator[bytes]:
        """The text from the cursor's offset on. The bytes are checked again, as they are the ones used."""
        again = Rereader(pieces, self._source.salt)
        again.digest_at(start.offset)
        self._hasher = again.seen.hasher.copy()
        unfinished = b"".join(again.read_to(start.size))
        if again.digest_at(start.size) != start.digest:
            raise FileChangedError
        return concatenate([unfinished], again.rest())

    def _block(self, chunk: text.Chunk) -> Block:
        lines = chunk.lines
        numbers: Sequence[int] = range(self.line + 1, self.line + 1 + len(lines))
        self.warnings = self.warnings or windows_1252_warning(lines, self.line + 1)
        filler = _filler_in(lines, self._parser)
        foreign = self._under_other_headers(lines, filler)
        if not chunk.finished and not self._fingerprint and _begins(self._parser.header, lines[0]):
            filler = {0}  # A repeated header that is still being written must not take a row's place.
        if filler and not chunk.oversized:
            numbers, lines = _without(list(numbers), filler), _without(lines, filler)
        chains = _chains(self.chain, map(self._fingerprint, lines) if self._fingerprint else lines)
        block = Block(
            lines, numbers, chains, self.ordinal, chunk.finished, chunk.oversized, self.chain, self._fingerprint
        )
        self.size += chunk.size
        if chunk.finished:
            self.offset = self.size
            self.line += len(chunk.lines)
            self.ordinal += len(lines)
            self.chain = chains[-1] if chains else self.chain
        block.damaged = foreign
        block.cursor = self._cursor()
        return block

    def _under_other_headers(self, lines: list[bytes], filler: set[int]) -> dict[bytes, str]:
        """The lines that follow a header with other columns, as in files that were joined, each with the reason."""
        found: dict[bytes, str] = {}
        agrees_with = self._parser.agrees_with
        if not agrees_with:
            return found
        # In a table that has a fingerprint, a header with other columns is no filler.
        asked = range(len(lines)) if self._fingerprint else filler
        headers = {index: agrees for index in asked if (agrees := agrees_with(lines[index])) is not None}
        for index, line in enumerate(lines) if self._other_header or not all(headers.values()) else ():
            if index in headers:
                self._other_header = 0 if headers[index] else self.line + 1 + index
            elif self._other_header and index not in filler:
                found[line] = (
                    f"it is under the header of line {self._other_header}, whose columns or delimiter differ "
                    "from the first header's; put each table in a file of its own"
                )
        return found

    def _cursor(self) -> Cursor:
        return Cursor(
            size=self.size,
            digest=b"" if self._other_header else self._hasher.digest(),  # Resuming here would miss that header.
            offset=self.offset,
            line=self.line,
            ordinal=self.ordinal,
            position=0,  # It counts good lines, so it is known only after parsing.
            chain=self.chain,
        )
