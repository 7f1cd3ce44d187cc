"""Recognising a dump that was moved or copied after it was stored, so that it stays the same run.

A dump says nothing of where it came from, and two trainings with one seed begin alike. So equal content is not enough:
the run must also have kept its name, or be gone from its place while its files kept their times.
"""

from __future__ import annotations

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.events import LinesRead
from trajstore.ingest import sources
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import File, Run
from trajstore.ingest.formats.shared.rollout_rows import RolloutParser
from trajstore.ingest.resume.chains import BlockReader, chain_id, fitting_cursor, parse_block
from trajstore.ingest.resume.stored import Ledger, Query
from trajstore.text.lines import printable

_FILES = """
    SELECT source, run_id, run, path, min(time_ns) FROM internal.reads WHERE kind = 'rollouts' GROUP BY ALL ORDER BY 5
"""
_FIRST_LINES = """
    SELECT DISTINCT source, action_digest FROM internal.lines
    WHERE position = 0 AND reason IS NULL AND source IN (SELECT source FROM internal.reads WHERE kind = 'rollouts')
"""


@dataclass
class _Original:
    """A stored run. `files` has the first path of each of its sources, with the time at which that was stored."""

    run_id: str
    run: str
    files: dict[int, tuple[Path, int]] = field(default_factory=dict)

    @property
    def first_path(self) -> Path:
        return next(iter(self.files.values()))[0]

    @cached_property
    def is_shared(self) -> bool:
        """Whether it is the run of a folder, and not that of one file."""
        return self.run_id != sources.identify(self.first_path).run_id


class Originals:
    """Without a `query`, the store has no dumps yet."""

    def __init__(self, query: Query | None) -> None:
        self._runs: dict[str, _Original] = {}
        self._by_path: dict[str, _Original] = {}
        self._by_folder: dict[tuple[str, str], _Original] = {}  # By the folder, and its files' suffix.
        self._by_first_line: dict[bytes, dict[str, _Original]] = defaultdict(dict)
        self._matches: dict[str, _Original | None] = {}  # By the run id of the copy's own place.
        by_source = {row[0]: self._add(*row) for row in query(_FILES, [])} if query else {}
        for source, digest in query(_FIRST_LINES, []) if query and by_source else ():
            if original := by_source.get(source):
                self._by_first_line[digest][original.run_id] = original

    def _add(self, source: int, run_id: str, run: str, path: str, time_ns: int) -> _Original:
        original = self._runs.setdefault(run_id, _Original(run_id, run))
        original.files.setdefault(source, (Path(path), time_ns))
        self._by_path[_plain(path)] = original
        if original.is_shared:
            self._by_folder[_folder_key(path)] = original
        return original

    def note(self, event: LinesRead) -> None:
        original = self._add(event.source, event.run_id, event.run, event.path, event.time_ns)
        if not event.position and (digest := _first_digest(event.rows.action_digest)):
            self._by_first_line[digest][event.run_id] = original

    def as_original(self, run: Run, ledger: Ledger) -> Run:
        """The run itself or, if it is a copy, the same lines under the ids that they have in the store."""
        source, parser = run
        assert isinstance(parser, RolloutParser)
        if source.run_id in self._runs or not self._runs:
            return run
        path = printable(source.path)
        # A copy that has given new lines has become the run's place, whatever happens to its files afterwards.
        original = self._by_folder.get(_folder_key(path)) if parser.shares_run else self._by_path.get(_plain(path))
        original = original or self._matched(run, parser, ledger)
        if original is None:
            return run
        own_id = _source_in(original, run, parser)
        ledger.include([own_id])
        return Run(source._replace(id=own_id, run_id=original.run_id, run=original.run), parser)

    def _matched(self, run: Run, parser: RolloutParser, ledger: Ledger) -> _Original | None:
        """All files of a folder are compared once. After that, each is compared only when its turn comes."""
        original = self._matches.get(run.source.run_id)
        if original is None or _agrees(run.source.path, _source_in(original, run, parser), run, ledger) is False:
            original = self._matches[run.source.run_id] = self._find(run, parser, ledger)
        return original

    def _find(self, run: Run, parser: RolloutParser, ledger: Ledger) -> _Original | None:
        first = parser.first_file() if parser.shares_run else None
        digests = {_first_line(one) for one in (run, first and _run_in(first, run)) if one}
        for original in {key: one for digest in digests for key, one in self._by_first_line[digest].items()}.values():
            if parser.shares_run != original.is_shared:
                continue
            shared = {key: _counterpart(path, run, parser) for key, (path, _) in original.files.items()}
            present = {key: path for key, path in shared.items() if path}
            is_moved = not any(_existing(path) for path, _ in original.files.values()) and all(
                path.stat().st_mtime_ns <= original.files[key][1] for key, path in list(present.items())[:1]
            )
            if original.run == run.source.run or is_moved:
                ledger.include(present)
                verdicts = (_agrees(path, key, run, ledger) for key, path in present.items())
                known = (verdict for verdict in verdicts if verdict is not None)
                if next(known, False) and all(known):
                    return original
        return None


def _source_in(original: _Original, run: Run, parser: RolloutParser) -> int:
    """The id that the file has, or would have, in the original's place."""
    if parser.shares_run:
        return sources.identify(original.first_path.with_name(run.source.path.name)).id
    return next(iter(original.files))


def _agrees(path: Path, source: int, like: Run, ledger: Ledger) -> bool | None:
    """Whether the file and a stored source begin with the same lines. None if one of them cannot be read."""
    cursors = [cursor for cursor in ledger.heads(source).values() if cursor and cursor.size]
    with suppress(OSError, InvalidValueError):
        if cursors and (run := _run_in(path, like)):
            return bool(fitting_cursor(run.source, cursors)) or _stale(run, source, ledger)
    return None


def _stale(run: Run, source: int, ledger: Ledger) -> bool:
    """Whether a file is an earlier copy of a source, which then has the file's last finished line in that place."""
    reader = BlockReader(run.source._replace(id=source), run.parser)
    for _ in reader:
        pass
    stored = ledger.lines(source, reader.ordinal - 1, 1) if reader.ordinal else []
    return any(line.chain == chain_id(reader.chain) for line in stored)


def _plain(path: str) -> str:
    return path.removesuffix(".gz")


def _folder_key(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(_plain(path))[1]


def _existing(path: Path) -> Path | None:
    return next(filter(os.path.exists, (Path(_plain(str(path)) + suffix) for suffix in ("", ".gz"))), None)


def _counterpart(stored: Path, run: Run, parser: RolloutParser) -> Path | None:
    return _existing(run.source.path.with_name(stored.name)) if parser.shares_run else run.source.path


def _run_in(path: Path, like: Run) -> Run | None:
    if path == like.source.path:
        return like
    with suppress(OSError, InvalidValueError):
        runs = registry.runs_in(File(sources.identify(path)._replace(encoding=like.source.encoding)))
        return next((run for run in runs if run.source.run_id == like.source.run_id), None)
    return None


def _first_line(run: Run) -> bytes:
    """The digest of the first good line."""
    blocks = (block for block in BlockReader(*run) if block.lines)
    digests = (parse_block(run.parser, one, n, n + 1).action_digest for one in blocks for n in range(len(one.lines)))
    return next(filter(any, digests), b"")


def _first_digest(digests: bytes) -> bytes:
    """A bad line's digest is all zeros."""
    size = identity.DIGEST_SIZE
    return next(filter(any, (digests[start : start + size] for start in range(0, len(digests), size))), b"")
