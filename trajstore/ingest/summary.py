"""What an ingest did."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trajstore.errors import TrajstoreError
from trajstore.text.lines import printable
from trajstore.text.phrases import few_and_more

if TYPE_CHECKING:
    from trajstore.engine import Engine
    from trajstore.events import Rows
    from trajstore.ingest.formats.protocol import Importer
    from trajstore.ingest.sources import Source

BAD_LINES_SHOWN = 10
_REJECTIONS = """
    SELECT path, line, reason, count(*) OVER () FROM internal.rejections
    WHERE is_current AND source IN (SELECT unnest(string_split(?, ' '))::BIGINT) ORDER BY path, line LIMIT ?
"""
_SOURCES = "SELECT source, path, max(row_count) > 0 OR max(extent) = 0 FROM internal.reads GROUP BY ALL"


class Notice(NamedTuple):
    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


@dataclass
class IngestSummary:
    """`bad_lines` counts all rejected lines of the files, including those an earlier ingest found.

    `problems` are files that could not be read, `warnings` need no action, and `failed` lists the paths named
    by the caller that gave nothing readable.
    """

    files: int = 0
    unchanged_files: int = 0
    new_rows: int = 0
    new_steps: int = 0  # Those of the new rows that belong to episodes.
    bad_lines: int = 0
    configured_runs: int = 0
    new_components: int = 0
    manifests: list[str] = field(default_factory=list)
    first_bad_lines: list[Notice] = field(default_factory=list)
    problems: list[Notice] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    corrected_rows: int = 0  # Stored rows that an earlier version had read differently.
    not_loaded: list[Notice] = field(default_factory=list)  # Files in folders that look like results, with the cure.
    new_rollouts: int = 0  # Those of the new rows that are rollouts.
    # For the ingest itself: how many runs have bad lines in their sidecars, and the files that importers loaded.
    _bad_sidecars: int = field(default=0, repr=False)
    _imported: list[tuple[Importer, Path]] = field(default_factory=list, repr=False)
    _copies: list[tuple[Path, int]] = field(default_factory=list, repr=False)  # Each with its original's source.
    _plug_in_failures: list[Notice] = field(default_factory=list, repr=False)  # They are among the warnings too.

    def add(self, other: IngestSummary) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def raise_if_failed(self) -> None:
        if self.failed:
            causes = [*self.problems, *self.first_bad_lines, *self.warnings][:3]
            raise TrajstoreError(f"nothing readable in {', '.join(self.failed)}: {'; '.join(map(str, causes))}")


def add_bad_lines(summary: IngestSummary, notices: Sequence[Notice]) -> None:
    summary.bad_lines += len(notices)
    summary.first_bad_lines += notices[: max(BAD_LINES_SHOWN - len(summary.first_bad_lines), 0)]


def grouped(notices: Sequence[Notice], named: int = 2) -> list[str]:
    """One line for each message, with the first `named` of the files that it is about."""
    paths: dict[str, dict[str, None]] = defaultdict(dict)
    for notice in notices:
        paths[notice.message][notice.path] = None
    lines = []
    for message, (*names,) in paths.items():
        folder = os.path.commonpath(names).rstrip(os.sep) if names[1:] and all(map(os.path.isabs, names)) else ""
        shown = few_and_more([name.removeprefix(folder + os.sep) if folder else name for name in names], named)
        lines.append(f"{shown}{f' in {folder}' if folder else ''}: {message}")
    return lines


def rejections(path: str, numbers: Sequence[int], rows: Rows) -> list[Notice]:
    return [Notice(path, f"line {numbers[index]}: {cause}") for index, (cause, _) in sorted(rows.bad.items())]


def count_stored_bad_lines(engine: Engine, found: list[Source], summary: IngestSummary) -> None:
    """Count the bad lines in the store, so that an ingest of unchanged files ends as the first one did."""
    ids = " ".join(map(str, {source for stored in _stored(engine, found, summary).values() for source in stored}))
    rows = engine.rows(_REJECTIONS, [ids, BAD_LINES_SHOWN]) if ids else []
    summary.bad_lines = rows[0][3] if rows else 0
    summary.first_bad_lines = [Notice(path, f"line {line}: {cause}") for path, line, cause, _ in rows]
    for importer, path in summary._imported:
        add_bad_lines(summary, importer.stored_bad_lines(engine, path))


def unreadable(engine: Engine, named: list[Source], summary: IngestSummary) -> list[Source]:
    """The files that could not be read, are empty, or have only bad lines."""
    imported, unread = {path for _, path in summary._imported}, {notice.path for notice in summary.problems}
    return [
        file
        for file, stored in _stored(engine, named, summary).items()
        if printable(file.path) in unread or not (any(stored.values()) or file.path in imported)
    ]


def _stored(engine: Engine, files: list[Source], summary: IngestSummary) -> dict[Source, dict[int, bool]]:
    """For each file, its sources in the store, and whether each has a row or is a header alone, which is no failure.

    A file is one source, wherever it was copied, unless it holds several runs, as an Optuna journal does.
    """
    stored: dict[Source, dict[int, bool]] = {file: {} for file in files}
    owners: dict[int | str, list[Source]] = defaultdict(list)
    originals = dict(summary._copies)
    for file in files:
        owners[originals.get(file.path, file.id)].append(file)
        owners[printable(file.path)].append(file)
    for source, path, is_readable in engine.rows(_SOURCES, []) if files else ():
        for file in owners.get(source) or owners.get(path, []):
            stored[file][source] = is_readable or stored[file].get(source, False)
    return stored
