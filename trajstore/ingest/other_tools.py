"""Recognising other tools' results, and naming the runs in them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from trajstore import identity
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import (
    flat_table,
    optuna_csv,
    optuna_journal,
    optuna_storage,
    ray_tune,
    sb3_monitor,
    sb3_progress,
)
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.tables import Part
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.ingest.sources import Source
from trajstore.ingest.text import printable

Found = list[tuple[Source, Parser]]
Head = Callable[[], list[bytes]]
_SQLITE = b"SQLite format 3\0"


def is_result(path: Path, start: bytes, head: Head) -> bool:
    if optuna_journal.resembles(start):
        return True
    if ray_tune.has_result_json(path) and ray_tune.resembles(start):
        return False
    try:
        return _by_lines(path, NO_OPTIONS, start, head) is not None
    except InvalidValueError:
        return True  # Loading it says what is wrong.


def companions(path: Path) -> list[Path]:
    """The files whose arrival or change bears on how this one is read."""
    if path.name in ray_tune.FILES:
        return [path.with_name(ray_tune.PARAMS)]
    return [path.with_name(f"{path.name}-wal")] if path.suffix in (".db", ".sqlite", ".sqlite3") else []


def recognise(source: Source, start: bytes, head: Head) -> Found | None:
    """Each run that the file holds, or None if it is no other tool's."""
    if optuna_journal.resembles(start):
        return studies(source, optuna_journal.read(source.path))
    if start.startswith(_SQLITE) and optuna_storage.is_sqlite_storage(source.path):
        return studies(source, optuna_storage.read_sqlite(source.path))
    if start.startswith(b"PAR1") and b"\0" in start:
        names, lines = flat_table.parquet_lines(source.path)
        table = flat_table.recognise([names], source.options, "table-parquet")
        if table is None:
            raise InvalidValueError(
                flat_table.advice([names], source.options) or "the Parquet file has too few columns"
            )
        return [(source._replace(text=lines), table)]
    parser = _by_lines(source.path, source.options, start, head)
    if parser is None:
        return None
    folder = printable(source.path.parent)
    name = Path(folder).name
    if parser.format.startswith("ray-") and source.path.name.removesuffix(".gz") in ray_tune.FILES:
        source = source._replace(run_id=identity.run_id("ray", folder), run=name)  # One run, so only one is used.
    elif parser.format.startswith("sb3-") and "/" not in source.run:
        source = source._replace(run=f"{name}/{source.run}")
    return [(source, parser)]


def as_table(source: Source, head: Head) -> Found | None:
    """The file as a flat table, if it has the columns that its options name."""
    parser = flat_table.recognise(head(), source.options)
    return None if parser is None else [(source, parser)]


def _by_lines(path: Path, options: Options, start: bytes, head: Head) -> Parser | None:
    start = start.lower()
    for tool in (sb3_monitor, optuna_csv, sb3_progress):
        if tool.resembles(start) and (parser := tool.recognise(head(), options)) is not None:
            found: Parser = parser
            return found
    return ray_tune.recognise(head(), options, path) if ray_tune.resembles(start) else None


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
