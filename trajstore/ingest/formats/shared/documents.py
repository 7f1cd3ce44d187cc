"""Whole-document files. Their records become lines of text in memory, which are then read like any file's."""

from __future__ import annotations

from hashlib import blake2b

from trajstore import values
from trajstore.events import Rows
from trajstore.ingest.formats.protocol import Document, DocumentFormat, Parser, Record
from trajstore.ingest.formats.shared.step_rows import build_rows
from trajstore.ingest.sources import Source, of_episode


def as_source(file: Source, kind: DocumentFormat, document: Document) -> tuple[Source, Parser]:
    if kind.complete:
        document = kind.complete(document, file.path)
    parser, named = _DocumentParser(kind, document), of_episode(file, document.run)
    return named._replace(run=document.name or named.run, text=parser.text), parser


class _DocumentParser:
    """The header is a hash of all records, so two versions of a document share no line and each is whole."""

    def __init__(self, kind: DocumentFormat, document: Document) -> None:
        self.format, self.kind, self.note = kind.format, kind.kind, document.note
        write = values.JsonWriter().write
        lines = b"".join(write(list(record)) + b"\n" for record in document.records)
        self.header = blake2b(lines + document.stamp, digest_size=16).hexdigest().encode()
        self.text = self.header + b"\n" + lines

    def is_filler(self, line: bytes) -> bool:
        return line == self.header

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, lambda line: Record(*values.from_json(line)))

    def is_whole(self, line: bytes) -> bool:
        return True
