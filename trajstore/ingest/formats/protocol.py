"""What a format offers. Offsets, repeats, torn tails and overwrites are handled outside it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from trajstore.events import Rows


class Parser(Protocol):
    """A format with one record per line.

    One whose files get rewritten may also have `fingerprint(line)`: the bytes by which a line is known again. Its
    `is_filler` is asked about every line. Any may have a `note`, which is said to the user as a warning. One with
    a header may have `agrees_with(filler)`, which is false for a later header under which it would misread the lines.
    """

    @property
    def format(self) -> str:
        """The name shown in `sources`."""

    @property
    def kind(self) -> str:
        """What the records are, which decides the views that show them: "trials", "steps" or "episodes"."""

    @property
    def header(self) -> bytes:
        """Whatever gives the lines their meaning. Equal lines under different headers are different rows."""

    def is_filler(self, line: bytes) -> bool:
        """Whether a line without `{` holds no record: it is blank, a title or a header."""

    def parse(self, lines: list[bytes]) -> Rows:
        """One row or one rejection per line. No line affects another."""

    def is_whole(self, line: bytes) -> bool:
        """Whether a readable line could not have been the beginning of another readable line."""


class Record(NamedTuple):
    """A row of the table `lines`, as plain values. The views of its kind say what `extra` holds."""

    step: int | None = None
    reward: float | None = None
    action: Any = None
    observation: Any = None
    extra: dict[str, Any] | None = None


class Document(NamedTuple):
    """What a whole-document file holds. `run` is the name of the recorded run that it says it belongs to.

    `name` replaces the name that its run would get from the file's. With another `stamp`, equal records count as new.
    """

    records: list[Record]
    run: str | None = None
    name: str | None = None
    note: str | None = None
    stamp: bytes = b""


class DocumentFormat(NamedTuple):
    """A format whose file is one value. It is read whole or not at all, and each new content is a new version.

    `resembles` judges the file's name and first bytes, cheaply. `read` gets all its text, and returns None if it is
    something else after all, or raises `InvalidValueError` if it is of this format and unreadable. `complete` adds
    what the file's place and the files beside it say.
    """

    format: str
    kind: str
    resembles: Callable[[str, bytes], bool]
    read: Callable[[str], Document | None]
    complete: Callable[[Document, Path], Document] | None = None
