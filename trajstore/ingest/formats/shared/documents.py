"""Files that are one JSON value. Their records become lines of text in memory, which are then read like any file's."""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import File, Format, Parser, Run
from trajstore.ingest.formats.shared.step_rows import Record, build_rows
from trajstore.ingest.sources import Source, of_episode
from trajstore.text.literals import is_json


class Document(NamedTuple):
    """What such a file holds. `run` is the name of the recorded run that it says it belongs to.

    `name` replaces the name that its run would get from the file's. If `stamp` changes, the records are stored again.
    `traits` add to those of its format. `experiment`, `setting` and `tags` are as in `Parser`.
    """

    records: list[Record]
    run: str | None = None
    name: str | None = None
    note: str | None = None
    stamp: bytes = b""
    traits: tuple[Trait, ...] = ()
    experiment: str | None = None
    setting: str | None = None
    tags: dict[str, object] | None = None


class DocumentFormat(Format):
    """A file is read whole or not at all, and each new content is a new version."""

    priority = 40
    traits: tuple[Trait, ...] = ()

    def resembles(self, file: File) -> bool:
        """Whether the file is worth reading, judged by its name and `start`."""
        raise NotImplementedError

    def read(self, file: File) -> Document | None:
        """None if the file is something else after all."""
        raise NotImplementedError

    def runs(self, file: File) -> list[Run] | None:
        try:
            document = self.read(file) if file.start.strip() and self.resembles(file) else None
        except InvalidValueError:
            if has_json_lines(file):
                return None
            raise
        return None if document is None else [run_of(document, file.source, self.name, self.traits)]


def has_json_lines(file: File) -> bool:
    """Whether a file that is no document is JSON lines, which may mention one."""
    return any(line.startswith(b"{") and is_json(line) for line in file.head)


def run_of(document: Document, source: Source, format: str, traits: tuple[Trait, ...] = ()) -> Run:
    parser, source = _DocumentParser(format, traits, document), of_episode(source, document.run)
    return Run(source._replace(run=document.name or source.run, text=parser.text), parser)


class _DocumentParser(Parser):
    """The header is a hash of all records, so two versions of a document share no line and each is whole."""

    kind = "steps"

    def __init__(self, format: str, traits: tuple[Trait, ...], document: Document) -> None:
        self.format, self.traits, self.note = format, traits + document.traits, document.note
        self.experiment, self.setting, self.tags = document.experiment, document.setting, document.tags
        write = values.JsonWriter().write
        lines = b"".join(write(list(record)) + b"\n" for record in document.records)
        self.header = blake2b(lines + document.stamp, digest_size=16).hexdigest().encode()
        self.text = self.header + b"\n" + lines

    def is_filler(self, line: bytes) -> bool:
        return line == self.header

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, lambda line: Record(*values.from_json(line)))
