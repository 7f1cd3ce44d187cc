"""Telling what a file holds, by its content."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from itertools import chain, islice
from pathlib import Path

from trajstore.errors import InvalidValueError
from trajstore.ingest import formats, other_tools, sources
from trajstore.ingest.formats import flat_table
from trajstore.ingest.formats.cloudai import trajectory_csv, trajectory_jsonl
from trajstore.ingest.formats.optuna import storage
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.safactory import database as safactory
from trajstore.ingest.formats.shared import documents
from trajstore.ingest.sources import Source
from trajstore.text import lines
from trajstore.text.literals import is_json
from trajstore.values import MAX_RECORD_BYTES

NO_RUNS = "the file is empty, or ends within its header"
_HEAD_BYTES = 1 << 24
_MANIFEST_SIGNS = [
    (rb"\bclass_name\W? *[:=]", rb"\bfile_path\W? *[:=]"),
    (rb"(?m)^specs:", rb"type: *\W?(?:\w+repo|class|instance|filemodule)\b"),
    (rb"(?m)^\[agent\]", rb"(?m)^class *[:=]"),
]
_USUAL_HEADER = b"step,action,reward,observation"


def runs_in(source: Source) -> list[tuple[Source, Parser]]:
    """A source and a parser for each run in the file. There are none if it has nothing to go by yet."""
    if source.url:
        return other_tools.studies(source, storage.read(source.url))
    if source.in_iteration_folder:
        found = recognise(source)
        return [found] if found else []
    head = cache(lambda: _head(source.path))
    if (runs := other_tools.recognise(source, _start(source.path), head)) is not None:
        return runs
    try:
        found = recognise(source)
    except InvalidValueError as error:
        if (runs := other_tools.as_table(source, head)) is not None:
            return runs
        advice = flat_table.advice(head(), source.options)
        if advice is None:
            raise
        raise InvalidValueError(advice if source.options.reward else f"{error}. {advice}") from None
    if found and found[1].kind == "trials" and source.options.reward not in (None, "reward"):
        return other_tools.as_table(source, head) or [found]
    return [found] if found else []


def recognise(source: Source) -> tuple[Source, Parser] | None:
    """The source as its format names and presents it. None if the file has nothing to go by yet."""
    if not source.in_iteration_folder:
        start = _start(source.path)
        if not start.strip() and len(start) < lines.HEAD_BYTES:
            return None
        if (found := _as_document(source, start)) is not None:
            return found
    with source.open() as pieces:
        first = list(islice(pieces, 2))
        head = _head_of(chain(first, pieces))
    if not any(line.strip() for line in head):
        return None
    if len(first) == 1:  # That was all of it, so the file need not be opened again.
        source = source._replace(text=first[0])
    parser = formats.recognise(head, source.path.name)
    return sources.of_episode(source) if parser.kind == "steps" else source, parser


def is_result(path: str) -> bool:
    """Whether a file that was met in a folder is one to load. An unrelated one costs one short read."""
    name = os.path.basename(path)
    if name in sources.TRAJECTORY_FILES:
        return True
    if not sources.is_candidate(name):
        return False
    file = Path(path)
    if _has_manifest_suffix(name):
        return is_manifest(file)
    if name.lower().endswith(sources.DATABASE_SUFFIXES):
        return safactory.has_steps(file) or storage.is_sqlite_storage(file)
    try:
        start = _start(file)
        if other_tools.is_result(file, start, lambda: _head(file)):
            return True
        if any(resembles(start) and read(_head(file)) for resembles, read in formats.FOUND_IN_FOLDERS):
            return True
        if _is_renamed_trajectory(file, start):
            return True
    except (OSError, InvalidValueError):
        return sources.is_trajectory(name)
    try:
        return _as_document(sources.identify(file), start) is not None
    except (OSError, InvalidValueError):
        return True  # It looks like one of ours, so loading it says what is wrong with it.


def _is_renamed_trajectory(file: Path, start: bytes) -> bool:
    """Whether it has a CloudAI row. Beside a file of the usual name it is taken for a copy, which would double rows."""
    named, start = sources.is_trajectory(file.name), start.lower()
    if not (named or (b"action" in start and b"reward" in start)):
        return False
    if any(file.with_name(usual).exists() for usual in sources.TRAJECTORY_FILES):
        return False
    if named:
        return True
    head = _head(file)[: lines.HEAD_LINES]
    parser = trajectory_csv.recognise(head) or trajectory_jsonl.recognise(head)
    return parser is not None and any(line.strip() and not parser.parse([line]).bad for line in head)


def is_manifest(path: Path) -> bool:
    """Whether an ini or YAML file describes components. It is registered, and has no rows."""
    if not _has_manifest_suffix(path.name):
        return False
    try:
        start = _start(path).lower()
    except (OSError, InvalidValueError):
        start = b""
    return path.stem == "agentos" or any(all(re.search(sign, start) for sign in signs) for signs in _MANIFEST_SIGNS)


def _has_manifest_suffix(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith(sources.MANIFEST_SUFFIXES)


def _start(path: Path) -> bytes:
    with lines.open_text(path) as pieces:
        return next(pieces)


def _head(path: Path) -> list[bytes]:
    with lines.open_text(path) as pieces:
        return _head_of(pieces)


def _head_of(pieces: Iterator[bytes]) -> list[bytes]:
    """The first lines; none if the only one may still be growing into a header."""
    head: list[bytes] = []

    def within_reach() -> Iterator[bytes]:
        """Once there is a line to go by, the end of an oversized one is not worth looking for."""
        size = 0
        for piece in pieces:
            if size > MAX_RECORD_BYTES + _HEAD_BYTES and any(head):
                return
            size += len(piece)
            yield piece

    for chunk in lines.chunks(within_reach()):
        head += chunk.lines[: lines.HEAD_LINES]
        if len(head) >= lines.HEAD_LINES or sum(map(len, head)) > _HEAD_BYTES:
            break
        if not chunk.finished and len(head) == 1 and _USUAL_HEADER.startswith(head[0]) and head[0] != _USUAL_HEADER:
            return []
    return head


def _as_document(source: Source, start: bytes) -> tuple[Source, Parser] | None:
    for kind in formats.DOCUMENTS:
        if kind.resembles(source.path.name, start):
            try:
                document = kind.read(lines.read_document(source.path))
            except InvalidValueError:
                if any(line.startswith(b"{") and is_json(line) for line in _head(source.path)):
                    return None  # These are JSON lines that only mention such a document.
                raise
            if document is not None:
                return documents.as_source(source, kind, document)
    return None
