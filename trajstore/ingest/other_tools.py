"""Recognising other tools' results, and naming the runs in them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import flat_table, ray_tune, sb3_monitor, sb3_progress
from trajstore.ingest.formats.atif import harbor
from trajstore.ingest.formats.optuna import dataframe, journal, storage
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.sb3_monitor import MonitorParser
from trajstore.ingest.formats.shared.tables import Csv, Part, TableParser
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.sources import DATABASE_SUFFIXES, Source
from trajstore.text import csv_records
from trajstore.text.lines import printable

Found = list[tuple[Source, Parser]]
Head = Callable[[], list[bytes]]
COMPANION_NAMES = frozenset({ray_tune.PARAMS, *map(os.path.basename, harbor.REWARD_FILES)})
_SQLITE = b"SQLite format 3\0"


def is_result(path: Path, start: bytes, head: Head) -> bool:
    if journal.resembles(start):
        return True
    if ray_tune.has_result_json(path):
        return False
    try:
        return _by_lines(path, NO_OPTIONS, start, head) is not None
    except InvalidValueError:
        return True  # Loading it says what is wrong.


def companions(path: Path) -> list[Path]:
    """The files whose arrival or change bears on how this one is read."""
    if path.name in ray_tune.FILES:
        return [path.with_name(ray_tune.PARAMS)]
    if path.suffix in DATABASE_SUFFIXES:
        return [path.with_name(f"{path.name}-wal")]
    return harbor.reward_files(path)


def accompanied(companion: str, sources_in: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """The files that have this one among their companions, of those that `sources_in` lists for a folder."""
    folder, name = os.path.split(companion)
    if name in COMPANION_NAMES:
        agents = (os.path.join(trial, harbor.AGENT_FOLDER) for trial in (folder, os.path.dirname(folder)))
        for place in {folder, *agents}:
            yield from (path for path in sources_in(place) if Path(companion) in companions(Path(path)))


def recognise(source: Source, start: bytes, head: Head) -> Found | None:
    """Each run that the file holds, or None if it is no other tool's."""
    if journal.resembles(start):
        return studies(source, journal.read(source.path))
    if start.startswith(_SQLITE) and storage.is_sqlite_storage(source.path):
        return studies(source, storage.read_sqlite(source.path))
    if start.startswith(b"PAR1") and b"\0" in start:
        return _parquet(source)
    parser = _by_lines(source.path, source.options, start, head)
    if parser is None:
        return None
    folder = printable(source.path.parent)
    name = Path(folder).name
    if parser.format.startswith("ray-") and source.path.name.removesuffix(".gz") in ray_tune.FILES:
        source = source._replace(run_id=identity.run_id("ray", folder), run=name)  # One run, so only one is used.
    elif parser.format.startswith("sb3-") and "/" not in source.run:
        source = source._replace(run=f"{name}/{source.run}")
    return _by_records(source, parser)


def as_table(source: Source, head: Head) -> Found | None:
    """The file as a flat table, if it has the columns that its options name."""
    parser = flat_table.recognise(head(), source.options)
    return None if parser is None else _by_records(source, parser)


def _parquet(source: Source) -> Found:
    from trajstore.ingest.formats.shared import parquet_rows

    head, options = parquet_rows.head(source.path), source.options
    parser = dataframe.recognise(head, options, "parquet") or flat_table.recognise(head, options, "parquet")
    if parser is None:
        raise InvalidValueError(flat_table.advice(head, options) or "the Parquet file has too few columns")
    return [(source._replace(text=partial(parquet_rows.read, source.path)), parser)]


def _by_lines(path: Path, options: Options, start: bytes, head: Head) -> TableParser | MonitorParser | None:
    """Ray comes before SB3's progress, because a Ray trial may report what SB3 logs."""
    start = start.lower()
    return (
        (sb3_monitor.recognise(head(), path) if sb3_monitor.resembles(start, path) else None)
        or (dataframe.recognise(head(), options) if dataframe.resembles(start) else None)
        or (ray_tune.recognise(head(), options, path) if ray_tune.resembles(start, path) else None)
        or (sb3_progress.recognise(head(), options) if sb3_progress.resembles(start) else None)
    )


def _by_records(source: Source, parser: TableParser | MonitorParser) -> Found:
    if isinstance(table := parser.table, Csv):
        source = source._replace(text=partial(csv_records.read, source.path, table.delimiter, len(table.names)))
    return [(source, parser)]


def studies(source: Source, parts: list[Part]) -> Found:
    found: Found = []
    for part in parts:
        name = part.name.encode(errors="backslashreplace").decode()
        key = ("study", source.run_id, name)
        study = source._replace(id=identity.short_id(*key), run_id=identity.run_id(*key), run=name, text=part.text)
        found.append((study, part.parser))
    return found


def split_storages(urls: Sequence[str]) -> tuple[list[Path], list[Source]]:
    """Optuna storage URLs as SQLite files, and as sources on servers, which are named without user or password."""
    files, remote = [], []
    for url in urls:
        scheme, mark, rest = url.partition("://")
        if not mark:
            files.append(Path(url))
        elif scheme.startswith("sqlite"):
            files.append(Path(rest[1:].partition("?")[0]))
        else:
            name = f"{scheme.partition('+')[0]}:{rest.rpartition('@')[2].partition('?')[0]}"
            key = ("storage", name)
            remote.append(Source(Path(name), identity.short_id(*key), identity.run_id(*key), name, None, url=url))
    return files, remote
