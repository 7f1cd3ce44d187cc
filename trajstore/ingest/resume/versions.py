"""Turning what is new in one source file into `LinesRead` events.

The usual case resumes at a cursor. When no cursor fits, the file is compared line by line with what is stored:
known lines are passed over, and the first line that differs from a stored one starts a new version. So is a file that
was stored by an earlier `Parser.reading`, and the known lines that read differently now are stored again.

A cursor in the store is at the end of a version, so none fits a file whose last lines keep being replaced, as those of
running trials are. A watcher therefore keeps `Bookmarks` of earlier points.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from msgspec.structs import replace

from trajstore import credentials, identity
from trajstore.events import Cursor, LinesRead, Rows, Trait
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.resume.chains import NO_CURSOR, Block, BlockReader, chain_id, fitting_cursor, parse_block, shown
from trajstore.ingest.resume.corrections import misread
from trajstore.ingest.resume.stored import Ledger, Manner, StoredLine, Version
from trajstore.ingest.sources import Source
from trajstore.log.clock import after
from trajstore.text.lines import printable

ParseAhead = Callable[[Parser, Iterable[Block]], Iterable[Block]]
_SAMPLE_BITS = 22
_BOOKMARKS = 6


class Bookmarks(dict[Cursor, Version]):
    """The ends of the blocks that were read last, each with the version in which its last line is stored."""

    def add(self, cursor: Cursor, version: Version) -> None:
        self.pop(cursor, None)
        self[cursor] = version
        if len(self) > _BOOKMARKS:
            del self[next(iter(self))]


def _kept_tail(line: bytes, rows: Rows) -> bytes:
    """An unfinished line as it is stored. One with a credential keeps only its length, enough to check its chain."""
    masked = credentials.is_stand_in(shown(line) + (rows.action + rows.env_params + rows.extra).decode())
    return b"*" * len(line) if masked else line


def _manner_of(parser: Parser, known: Manner | None) -> Manner:
    """Its `reading` is one number that rises with the parsers' revision, the sample's size and each new context."""
    reading = parser.reading
    if parser.sample_bytes is not None:
        reading = (reading << _SAMPLE_BITS) + min(parser.sample_bytes, (1 << _SAMPLE_BITS) - 1)
    context = parser.context and f"{reading} {parser.context}"
    if context and known:  # A context can change back, so its rows get a reading above every earlier one.
        reading = known.reading if known.context == context else after(known.reading)
    return Manner(reading, " ".join(sorted(parser.traits)), parser.experiment, parser.setting, context)


@dataclass
class Reading:
    """One pass over one file. With `hold_tail`, a last line is left alone until it is finished or provably whole.

    `is_time_up` is asked after each block past all stored lines. If it is, the pass ends there, and is `paused`.
    """

    source: Source
    parser: Parser
    ledger: Ledger
    emit: Callable[[LinesRead], None]
    has_sidecars: bool = False
    hold_tail: bool = False
    bookmarks: Bookmarks = field(default_factory=Bookmarks)
    is_time_up: Callable[[], bool] | None = None
    paused: bool = False
    new_rows: int = 0
    corrected_rows: int = 0
    version: Version = field(default_factory=lambda: Version(1, 0))
    warnings: list[str] = field(default_factory=list)
    passed: set[Version] = field(default_factory=set)  # The versions that the compared lines are in.
    held_tail: bool = False
    end: tuple[int, bytes] = (0, b"")  # How many finished lines the file had, and the last one's chain.
    _is_checked: bool = True  # Whether the stored lines are known to read as they do now.
    _manner: Manner = field(init=False)
    _position: int = 0
    _newest: int = 0
    _parents: dict[int, int] = field(default_factory=dict)  # By generation.

    def run(self, parse_ahead: ParseAhead | None = None) -> None:
        heads = dict(self.ledger.heads(self.source.id))
        extent = self.ledger.extent(self.source.id)
        self._newest = max((version.generation for version in heads), default=1)
        cursors = {cursor: version for version, cursor in heads.items() if cursor is not None and cursor.size}
        # Sidecars need to know all versions that were `passed`. One without a cursor may have lost lines to damage.
        if not self.has_sidecars and heads and all(heads.values()):
            cursors = self.bookmarks | cursors
        known = self.ledger.manners.get(self.source.id)
        self._manner = manner = _manner_of(self.parser, known)
        self._is_checked = known is None or known.reading >= manner.reading
        start = fitting_cursor(self.source, list(cursors)) if self._is_checked else None
        start = start and self._resume_at(start)
        if start is not None:
            self.version, self._position = cursors[start], start.position
            self._bookmark(start)
        reader = BlockReader(self.source, self.parser, start)
        for block in parse_ahead(self.parser, reader) if parse_ahead else reader:
            if start is not None and block.cursor.size == start.size:
                break
            self.held_tail = self.hold_tail and not block.finished and bool(block.lines) and not self._is_whole(block)
            if block.lines and not self.held_tail:
                # Even past a cursor, another version or another copy of the file may have gone further.
                overlaps = block.ordinal < extent
                stored = self.ledger.lines(self.source.id, block.ordinal, len(block.lines)) if overlaps else []
                self._take(block, stored)
                self._bookmark(replace(block.cursor, position=self._position))
                self.paused = block.finished and not overlaps and self._should_pause()
                if self.paused:
                    break
        self.warnings += reader.warnings
        self.end = (reader.ordinal, reader.chain)
        # An event without lines says that the file has only a header so far, or is now read in another manner.
        known = self.ledger.manners.get(self.source.id)
        if known is None or known[1:] != manner[1:] or not self._is_checked:
            self._is_checked = True
            self._emit(Block([], [], [], reader.ordinal, finished=True, oversized=False), 0, 0, Rows(), NO_CURSOR)

    def _bookmark(self, cursor: Cursor) -> None:
        if cursor.size == cursor.offset and self.version.root:
            self.bookmarks.add(cursor, self.version)

    def _should_pause(self) -> bool:
        return not self.has_sidecars and self.is_time_up is not None and self.is_time_up()

    def _resume_at(self, cursor: Cursor) -> Cursor | None:
        """Where to begin, given a cursor that fits the file. None is the file's start."""
        return cursor

    def _parse(self, block: Block, start: int, end: int) -> Rows:
        """It is called once for each line that is read, in order, whether the line is stored or not."""
        return parse_block(self.parser, block, start, end)

    def _is_whole(self, block: Block) -> bool:
        return not parse_block(self.parser, block).bad and self.parser.is_whole(block.lines[0])

    def _take(self, block: Block, stored: list[StoredLine]) -> None:
        newest = self._newest
        if stored:
            runs = [(key, len(list(group))) for key, group in groupby(self._place(block, stored))]
        else:
            self._take_root(block, 0)
            runs = [((self.version, True), len(block.lines))]
        start = 0
        for (version, is_new), count in runs:
            end = start + count
            self.version = version
            self.passed.add(version)
            rows = self._parse(block, start, end)
            good = count - len(rows.bad)
            if is_new and version.generation > newest and Trait.JOBS in self.parser.traits:
                newest = version.generation
                self._warn_if_saved_again(block, start, rows)
            cursor = replace(block.cursor, position=self._position + good * block.finished)
            cursor = cursor if end == len(block.lines) else NO_CURSOR
            if not is_new and not self._is_checked and self._count_misread(block, start, end, rows):
                self._emit(block, start, end, rows, cursor)
            if is_new:
                self._emit(block, start, end, rows, cursor)
                superseded = sum(
                    line.good
                    for line in stored
                    if line.tail is not None and line.version.generation == version.generation
                    if start <= line.ordinal - block.ordinal < end
                )
                self.new_rows += max(good - superseded, 0)
            self._position += good
            start = end

    def _count_misread(self, block: Block, start: int, end: int, rows: Rows) -> bool:
        """Returns whether any of these known lines reads differently now."""
        stored = self.ledger.rows(self.source.id, block.ordinal + start, end - start)
        found = misread(block.chains[start:end], rows, self._position, stored)
        for index, (was_bad, differs) in found.items():
            self.new_rows += was_bad and index not in rows.bad
            self.corrected_rows += differs and not was_bad
        return bool(found)

    def _warn_if_saved_again(self, block: Block, index: int, rows: Rows) -> None:
        first = (rows.step[0], rows.action_digest[: identity.DIGEST_SIZE], rows.reward[0])
        if 0 not in rows.bad and self.ledger.has_result(self.source.id, block.ordinal + index, *first):
            self.warnings.append(
                f"line {block.numbers[index]}: a stored trial in other text, so a new attempt starts here; if the file "
                "was only saved in another form, its trials now count twice unless a query picks one attempt"
            )

    def _take_root(self, block: Block, index: int) -> None:
        if not self.version.root and block.finished:
            self.version = Version(self.version.generation, chain_id(block.chains[index]))

    def _place(self, block: Block, stored: list[StoredLine]) -> list[tuple[Version, bool]]:
        """For each line, the version it belongs to and whether it is new."""
        by_ordinal: dict[int, list[StoredLine]] = defaultdict(list)
        for line in stored:
            by_ordinal[line.ordinal].append(line)
        places = []
        for index, chain in enumerate(map(chain_id, block.chains)):
            is_new = self._place_line(block, index, chain, by_ordinal.get(block.ordinal + index, []))
            if is_new:
                self._take_root(block, index)
            places.append((self.version, is_new))
        return places

    def _place_line(self, block: Block, index: int, chain: int, stored: list[StoredLine]) -> bool:
        text = block.lines[index]
        for line in stored:
            if line.chain == chain:
                self.version = line.version
                return line.tail is not None and block.finished
        # The chain proves that a provisional line followed the same lines as this one, whichever version it is in.
        for line in stored:
            if line.tail is None:
                continue
            has_grown = len(text) >= len(line.tail)
            start = text[: len(line.tail)] if has_grown else line.tail
            is_stale_copy = not block.finished and line.tail.startswith(text)
            if (has_grown or is_stale_copy) and line.chain == block.chain_with(index, start):
                self.version = line.version
                return has_grown
        if not any(block.ordinal + index == 0 or line.version == self.version for line in stored):
            return True
        if not block.finished and not self._is_whole(block):
            self.warnings.append(
                f"line {block.numbers[index]}: left out, because it is unfinished and another line is stored there"
            )
            return False
        self._newest += 1
        if block.ordinal + index:
            self._parents[self._newest] = self.version.root
        self.version = Version(self._newest, 0)
        return True

    def _emit(self, block: Block, start: int, end: int, rows: Rows, cursor: Cursor) -> None:
        event = LinesRead(
            time_ns=time.time_ns(),
            source=self.source.id,
            run_id=self.source.run_id,
            run=self.source.run,
            path=printable(self.source.path),
            format=self.parser.format,
            kind=self.parser.kind,
            started_at=self.source.started_at,
            generation=self.version.generation,
            root=self.version.root,
            parent=self._parents.get(self.version.generation),
            ordinal=block.ordinal + start,
            position=self._position,
            lines=block.numbers[start:end],
            chains=b"".join(block.chains[start:end]),
            rows=rows,
            tail=None if block.finished else _kept_tail(block.lines[0], rows),
            whole=block.finished or self._is_whole(block),
            has_sidecars=self.has_sidecars,
            checked=self._is_checked,
            cursor=cursor,
            **self._manner._asdict(),
        )
        self.emit(event)
        self.ledger.note(event)
