"""Telling what a file holds, by its content."""

from __future__ import annotations

import os
from pathlib import Path

from trajstore.errors import InvalidValueError
from trajstore.ingest import documents, formats, sources, text
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.sources import Source

_HEAD_LINES = 100
_USUAL_HEADER = b"step,action,reward,observation"


def recognise(source: Source) -> tuple[Source, Parser] | None:
    """The source as its format names and presents it. None if the file has nothing to go by yet."""
    start = _start(source.path)
    if not start.strip() and len(start) < text.HEAD_BYTES:
        return None
    if not source.in_iteration_folder and (found := _as_document(source, start)) is not None:
        return found
    head = _head(source.path)
    if not any(line.strip() for line in head):
        return None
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
    try:
        start = _start(file)
        if any(resembles(start) and read(_head(file)) for resembles, read in formats.FOUND_IN_FOLDERS):
            return True
    except (OSError, InvalidValueError):
        return False
    try:
        return _as_document(sources.identify(file), start) is not None
    except (OSError, InvalidValueError):
        return True  # It looks like one of ours, so loading it says what is wrong with it.


def _start(path: Path) -> bytes:
    with text.open_text(path) as pieces:
        return next(pieces)


def _head(path: Path) -> list[bytes]:
    """The first lines; none if the only one may still be growing into a header."""
    head: list[bytes] = []
    with text.open_text(path) as pieces:
        for chunk in text.chunks(pieces):
            head += chunk.lines[:_HEAD_LINES]
            if len(head) >= _HEAD_LINES:
                break
            if not chunk.finished and len(head) == 1 and _USUAL_HEADER.startswith(head[0]) and head[0] != _USUAL_HEADER:
                return []
    return head


def _as_document(source: Source, start: bytes) -> tuple[Source, Parser] | None:
    for kind in formats.DOCUMENTS:
        if kind.resembles(source.path.name, start):
            try:
                document = kind.read(documents.read_text(source.path))
            except InvalidValueError:
                if any(read(_head(source.path)) for _, read in formats.FOUND_IN_FOLDERS):
                    return None  # Its lines only mention such a document.
                raise
            if document is not None:
                parser = documents.DocumentParser(kind, document)
                named = sources.of_episode(source, document.run) if kind.kind == "steps" else source
                return named._replace(text=parser.text), parser
    return None
