"""Whole-document files. Their records become lines of text in memory, which are then read like any file's."""

from __future__ import annotations

from hashlib import blake2b
from pathlib import Path

from trajstore import values
from trajstore.events import Rows
from trajstore.ingest import text
from trajstore.ingest.formats.protocol import Document, DocumentFormat, Parser, Record
from trajstore.ingest.formats.step_rows import build_rows
from trajstore.ingest.sources import Source, of_episode


def as_source(file: Source, kind: DocumentFormat, document: Document) -> tuple[Source, Parser]:
    parser = DocumentParser(kind, document)
    named = of_episode(file, document.run)
    if kind.format == "atif" and named.run == "agent":  # Harbor keeps it in <trial>/agent/.
        named = named._replace(run=text.printable(Path(file.path.parent.parent.name)) or named.run)
    return named._replace(text=parser.text), parser


class DocumentParser:
    """The header is a hash of all records, so two versions of a document share no line and each is whole."""

    def __init__(self, kind: DocumentFormat, document: Document) -> None:
        self.format, self.kind = kind.format, kind.kind
        write = values.JsonWriter().write
        lines = b"".join(write(list(record)) + b"\n" for record in document.records)
        self.header = blake2b(lines, digest_size=16).hexdigest().encode()
        self.text = self.header + b"\n" + lines

    def is_filler(self, line: bytes) -> bool:
        return line == self.header

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, lambda line: Record(*values.from_json(line)))

    def is_whole(self, line: bytes) -> bool:
        return True
