"""What an ingest would read, and as what. No store is opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import InvalidValueError, reason
from trajstore.ingest import job, other_tools, recognition, safactory
from trajstore.ingest.blocks import BlockReader
from trajstore.ingest.formats.tables import TableParser
from trajstore.ingest.options import Options
from trajstore.ingest.reading import parse_block
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.ingest.text import printable


class Planned(NamedTuple):
    path: str
    format: str
    run: str | None = None
    rows: int | None = None
    bad_lines: int = 0


def plan(
    store: Path, paths: Sequence[Path], options: Options, storages: Sequence[str], summary: IngestSummary
) -> Iterator[Planned]:
    """One entry for each run of each file. The summary gets what an ingest would warn of or fail at."""
    files, remote = other_tools.split_storages(storages)
    found, named = job.discover(store, [*paths, *files], summary)
    for source in [*found, *remote]:
        path = printable(source.path)
        try:
            entries = list(_entries(source._replace(options=options), path, summary))
        except (OSError, InvalidValueError) as error:
            summary.problems.append(Notice(path, reason(error)))
            entries = []
        summary.files += 1
        summary.bad_lines += sum(entry.bad_lines for entry in entries)
        if (source.path in named or source.url) and all(entry.bad_lines and not entry.rows for entry in entries):
            summary.failed.append(path)
        yield from entries


def _entries(file: Source, path: str, summary: IngestSummary) -> Iterator[Planned]:
    if not file.url and safactory.is_database(file):
        yield Planned(path, "safactory")
    elif not file.url and recognition.is_manifest(file.path):
        yield Planned(path, "manifest")
    else:
        for source, parser in recognition.runs_in(file):
            lines = bad = 0
            for block in BlockReader(source, parser):
                lines += len(block.lines)
                bad += len(parse_block(parser, block).bad) if block.lines else 0
            if isinstance(parser, TableParser) and parser.note:
                summary.warnings.append(Notice(path, parser.note))
            yield Planned(path, parser.format, source.run, lines - bad, bad)
