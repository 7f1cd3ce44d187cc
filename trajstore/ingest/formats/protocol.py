"""What a format offers. Compression, encodings, offsets, repeats, torn lines and overwrites are handled outside it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from trajstore.events import Event, Rows, Trait
from trajstore.ingest.formats.shared.memory import Memory
from trajstore.ingest.sources import Source
from trajstore.log.clock import Status
from trajstore.objectives import Objective
from trajstore.text import lines as text

if TYPE_CHECKING:
    from trajstore.engine import Engine
    from trajstore.ingest.resume.versions import Reading
    from trajstore.ingest.summary import IngestSummary, Notice

OnError = Callable[[Path, Exception], None]
TEXT_SUFFIXES = (".csv", ".tsv", ".log", ".journal", ".json", ".jsonl", ".ndjson", "trajectory.txt")
LFS_POINTER = b"version https://git-lfs"


class Parser:
    """Turns the lines of one run into rows. A subclass sets `format` and implements `parse`."""

    format: str  # The name that the view `sources` shows.
    kind = "trials"  # Or "steps", "episodes", "curves" or "rollouts". It decides which views show the rows.
    traits: tuple[Trait, ...] = ()
    header = b""  # Whatever gives the lines their meaning. Equal lines under different headers are different rows.
    note: str | None = None  # A warning for the user, such as an assumption that was made.
    direction: str | None = None  # "maximize" or "minimize", if the file says.
    objectives: tuple[Objective, ...] = ()  # If the file says, or the format chose the reward. That one is first.
    tags: dict[str, object] | None = None
    # A path whose last part names the run's experiment, usually a folder. Runs with one path are pooled. So are those
    # whose paths differ only in a part such as seed3, unless they are `Trait.ONE_TRIAL`. These may put a name
    # that has slashes after `//`.
    experiment: str | None = None
    setting: str | None = None  # Runs that differ in this are never pooled.
    # Raise it here when any format's `parse` is corrected. The next ingest then parses the stored lines again, and
    # replaces the rows that come out differently.
    reading = 1
    # The size of the first lines, if they decide how each line is read. While it grows, stored lines are parsed again.
    sample_bytes: int | None = None
    # A digest of what other files add to its rows. When it changes, the stored lines are parsed again in the same way.
    context: str | None = None
    # If its tool can delete runs. A deleted one is not read, and if it is stored, it is retracted until it is restored.
    is_deleted: bool | None = None
    uses_options = False  # Whether --reward, --step and --param change its rows.
    # For a file that gets rewritten in other bytes: what a line is recognised by, in place of its bytes.
    fingerprint: Callable[[bytes], bytes] | None = None
    # For joined files: whether a later header has the same columns as the first. None if the line is no header.
    agrees_with: Callable[[bytes], bool | None] | None = None

    def parse(self, lines: list[bytes]) -> Rows:
        """One row or one rejection for each line. No line may affect another."""
        raise NotImplementedError

    def is_filler(self, line: bytes) -> bool:
        """Whether a line is blank, a title or a header. Without a `fingerprint`, lines with `{` are not asked about."""
        return not line.removeprefix(text.BOM).strip()

    def is_whole(self, line: bytes) -> bool:
        """Whether a readable last line that has no newline is certainly complete, as a JSON object is."""
        return True


class Run(NamedTuple):
    """One run in a file: where its lines come from, and what reads them."""

    source: Source
    parser: Parser


class File:
    """A file that a format is asked about. What is read of it is read once, for all formats.

    It has a `memory` if it is likely to be read again when it has grown.
    """

    def __init__(self, source: Source, memory: Memory | None = None) -> None:
        self.source = source
        self.memory = memory
        self.path = source.path
        self.options = source.options

    def open(self) -> AbstractContextManager[Iterator[bytes]]:
        return text.open_text(self.path, self.source.encoding)

    @cached_property
    def start(self) -> bytes:
        """Up to the first 64 KiB, unpacked. Test this first: it is the cheapest thing to read."""
        with self.open() as pieces:
            return next(pieces)

    @cached_property
    def head(self) -> list[bytes]:
        """At least the first 100 lines, without their line ends."""
        with self.open() as pieces:
            first = list(islice(pieces, 2))
            if len(first) == 1:  # That was the whole file, so it need not be opened again.
                self.source = self.source._replace(text=first[0])
            return text.head_of(chain(first, pieces))

    def text(self) -> str:
        """The whole text, of at most 64 MiB."""
        return text.read_document(self.path, self.source.encoding)

    def run(self, parser: Parser) -> list[Run]:
        """The usual answer of `Format.runs`: the file is one run, whose lines this parser reads."""
        return [Run(self.source, parser)]


class Sidecars(Protocol):
    """Files that say more about the rows of a file, and may arrive before or after them."""

    @property
    def statuses(self) -> dict[str, Status]:
        """The status of each file and folder, by name. There are none if there is nothing to add."""

    def events(self, reading: Reading, *, is_new: bool) -> Iterator[Event]:
        """What they add to the store's facts about the file that has just been read."""


class Format:
    """A kind of result file. A subclass sets `name` and implements `runs`."""

    name: str
    suffixes: tuple[str, ...] = TEXT_SUFFIXES  # In a folder, only files whose names end so are looked at.
    names: tuple[str, ...] = ()  # So are those whose names, in lower case, match one of these shell patterns.
    priority = 50  # Formats are asked in this order, lowest first.
    telltales: tuple[str, ...] = ()  # Shell patterns for files that are worth a mention if they are not loaded.
    # Regular expressions for the folders in which its tool's jobs write. Their tables and logs are not looked at.
    job_folders: tuple[str, ...] = ()

    def runs(self, file: File) -> list[Run] | None:
        """The runs in the file, or None if it is not of this format. Raise `InvalidValueError` if it is, but broken."""
        raise NotImplementedError

    def is_found_in_folder(self, file: File) -> bool:
        """Whether to load a file that the user did not name. Override it if `runs` is slow, or accepts too much."""
        return self.runs(file) is not None

    def why_not_loaded(self, file: File) -> str | None:
        """What to say of one of its `telltales`: "" for nothing, None for the usual advice. Raise if it is damaged."""
        return None

    def check_folder(self, folder: str, found: list[str], on_error: OnError) -> None:
        """Report a file that the folder lacks. `found` are the paths of its folders and of its possible results."""

    def companions(self, path: Path) -> list[Path]:
        """Other files that `runs` reads for this one. It is read again when one of them arrives or changes."""
        return []

    def options_folder(self, path: Path) -> Path | None:
        """The folder for whose files, later ones too, --reward and the like are remembered together."""
        return None

    def sidecars(self, source: Source, on_error: OnError) -> Sidecars | None:
        return None


class Importer(Format):
    """A format that has no lines, and appends events of its own."""

    def recognises(self, file: File) -> bool:
        raise NotImplementedError

    def load(self, file: File, engine: Engine, summary: IngestSummary) -> None:
        """Append what the store lacks, and count it in the summary."""
        raise NotImplementedError

    def stored_bad_lines(self, engine: Engine, path: Path) -> list[Notice]:
        """The records of the file that were rejected, by this ingest or an earlier one."""
        return []

    def runs(self, file: File) -> None:
        return None

    def is_found_in_folder(self, file: File) -> bool:
        return self.recognises(file)
