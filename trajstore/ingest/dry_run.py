"""What an ingest would read, and as what. No store is opened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trajstore.errors import InvalidValueError, reason
from trajstore.ingest import job, other_tools, recognition
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.options import Options
from trajstore.ingest.resume.chains import BlockReader
from trajstore.ingest.resume.versions import parse_block
from trajstore.ingest.sources import Source
from trajstore.ingest.summary import BAD_LINES_SHOWN, IngestSummary, Notice
from trajstore.text.lines import printable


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
        runs = recognition.runs_in(file)
        if not runs:
            summary.warnings.append(Notice(path, recognition.NO_RUNS))
        for source, parser in runs:
            lines = bad = 0
            for block in BlockReader(source, parser):
                rejected = parse_block(parser, block).bad if block.lines else {}
                lines += len(block.lines)
                bad += len(rejected)
                for index in sorted(rejected)[: BAD_LINES_SHOWN - len(summary.first_bad_lines)]:
                    summary.first_bad_lines.append(Notice(path, f"line {block.numbers[index]}: {rejected[index][0]}"))
            if note := getattr(parser, "note", None):
                summary.warnings.append(Notice(path, note))
            yield Planned(path, parser.format, source.run, lines - bad, bad)
