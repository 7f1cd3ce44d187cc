"""Formats whose records are points on curves. They give lines that stand in for the file's, one for each record."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.formats.shared.step_rows import Record, build_rows
from trajstore.ingest.formats.shared.trial_rows import whole_number
from trajstore.text.lines import CHUNK_BYTES


def point_line(step: object, time_ns: int | None, measured: Mapping[str, object]) -> bytes:
    """The line for the values of one step. The view `curves` shows those that are numbers."""
    return values.JsonWriter().write([step, time_ns, measured]) + b"\n"


def bad_line(cause: str) -> bytes:
    """The line for a record that cannot be read. It is reported as a bad line, with this cause."""
    return values.JsonWriter().write(cause) + b"\n"


def in_pieces(lines: Iterable[bytes]) -> Generator[bytes]:
    """The lines as the text of a source, in pieces of a size that is quick to store."""
    piece = bytearray()
    for line in lines:
        piece += line
        if len(piece) >= CHUNK_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


class CurveParser(Parser):
    kind = "curves"

    def __init__(self, format: str) -> None:
        self.format = format

    def parse(self, lines: list[bytes]) -> Rows:
        return build_rows(lines, _record)


def _record(line: bytes) -> Record:
    found = values.from_json(line)
    if isinstance(found, str):
        raise InvalidValueError(found)
    step, time_ns, measured = found
    return Record(whole_number(step, "step"), observation=measured, extra={"time_ns": time_ns} if time_ns else None)
