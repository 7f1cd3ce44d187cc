"""One ingest, from the user's request to published rows, or a dry run of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, reason
from trajstore.ingest.discovery import discover
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.cloudai.config import read_request
from trajstore.ingest.formats.protocol import File
from trajstore.ingest.loader import EMPTY_FILE, Loader
from trajstore.ingest.options import Request
from trajstore.ingest.resume.chains import BlockReader, parse_block
from trajstore.ingest.summary import (
    IngestSummary,
    Notice,
    add_bad_lines,
    count_stored_bad_lines,
    rejections,
    unreadable,
)
from trajstore.ingest.workers import Workers
from trajstore.text.lines import printable


def ingest(
    engine: Engine, request: Request, workers: Workers | None = None, progress: Callable[[int, int], None] | None = None
) -> IngestSummary:
    """`progress` is told the bytes done and the bytes in all."""
    summary = IngestSummary()
    config = read_request(request)
    is_empty = not engine.layout.has_events()
    if not is_empty:
        engine.projection.publish()
    with closing(workers or Workers(1)) as workers, closing(Loader(engine)) as loader:
        found, named = discover(engine.layout.root, request, summary, workers.expect if is_empty else None)
        if request.shard is not None:  # By the run's id, so that tasks agree even if they list at different times.
            index, count = request.shard
            found = [source for source in found if int(source.run_id, 16) % count == index % count]
        all_new = all(map(loader.is_new_trajectory, found))
        workers.load(engine, loader, found, summary, progress)
        if config is not None:
            loader.configure(config, {source.run_id for source in found} if request.paths else None, summary)
        if not is_empty:
            loader.complete_recorded_trials()
        if request.roles is not None:
            loader.assign_roles(request.roles, {source.id for source in found} if request.paths else None, summary)
        loader.flush()
    engine.projection.publish()
    if summary.bad_lines or summary._bad_sidecars or not all_new:
        count_stored_bad_lines(engine, found, summary)
    asked_for = [source for source in found if source.path in named]
    summary.failed += [printable(named[source.path]) for source in unreadable(engine, asked_for, summary)]
    _warn_of_plug_ins(summary)
    return summary


def _warn_of_plug_ins(summary: IngestSummary) -> None:
    """Once for each plug-in, in however many processes it failed."""
    summary._plug_in_failures += registry.plug_in_failures()
    summary.warnings += {notice.path: notice for notice in summary._plug_in_failures}.values()


class Planned(NamedTuple):
    path: str
    format: str
    run: str | None = None
    rows: int | None = None
    bad_lines: int = 0


def dry_run(store: Path, request: Request, summary: IngestSummary) -> Iterator[Planned]:
    """What an ingest would read: one entry for each run of each file. No store is opened.

    The summary gets the warnings and failures that the ingest would have.
    """
    found, named = discover(store, request, summary)
    for source in found:
        path = printable(source.path)
        try:
            entries = list(_planned(File(source), path, summary))
        except (OSError, InvalidValueError) as error:
            summary.problems.append(Notice(path, reason(error)))
            entries = []
        summary.files += 1
        if source.path in named and all(entry.bad_lines and not entry.rows for entry in entries):
            summary.failed.append(path)
        yield from entries
    _warn_of_plug_ins(summary)


def _planned(file: File, path: str, summary: IngestSummary) -> Iterator[Planned]:
    if importer := registry.importer_of(file):
        yield Planned(path, importer.name)
        return
    runs = registry.runs_in(file)
    if not runs:
        summary.warnings.append(Notice(path, EMPTY_FILE))
    for source, parser in runs:
        lines, bad_before = 0, summary.bad_lines
        for block in () if parser.is_deleted else BlockReader(source, parser):
            lines += len(block.lines)
            if block.lines:
                add_bad_lines(summary, rejections(path, block.numbers, parse_block(parser, block)))
        if parser.note:
            summary.warnings.append(Notice(path, parser.note))
        bad = summary.bad_lines - bad_before
        yield Planned(path, parser.format, source.run, lines - bad, bad)
