"""What other tools' results share: a record is a row of named values, and a format says which trial it is.

Such files are rewritten with more columns and with trials that have ended since. So a line is known by its values
and not by its bytes, and each trial has a key under which a later telling replaces an earlier one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest import cells, text
from trajstore.ingest.formats import trial_rows
from trajstore.ingest.literals import parse_json

Row = dict[str, Any]
_NO_COLUMN = re.compile(r"|unnamed: \d+", re.IGNORECASE)
_SPREADSHEET_NUMBER = re.compile(r"[-+]?\d+,\d+(?:[eE][-+]?\d+)?")


class JsonLines:
    """One object per line."""

    preamble: tuple[bytes, ...] = ()

    def __init__(self, names: list[str]) -> None:
        self.names = names

    def is_filler(self, line: bytes) -> bool:
        return not line.strip()

    def fingerprint(self, line: bytes) -> bytes:
        return line

    def is_whole(self, line: bytes) -> bool:
        return True

    def row(self, line: bytes) -> Row:
        row = parse_json(text.decode(line))
        if not isinstance(row, dict):
            raise trial_rows.wrong("the record", "a JSON object", row)
        return dict(values.plain(row, "the record"))


class Csv:
    """Rows under a header. An empty cell is no value, so padding a row for a new column changes nothing."""

    def __init__(self, names: list[str], delimiter: str, preamble: list[bytes]) -> None:
        self.names, self.preamble = names, tuple(preamble)
        self._delimiter = delimiter
        self._blank = b' \t"' + delimiter.encode()

    def is_filler(self, line: bytes) -> bool:
        return line in self.preamble or not line.strip(self._blank)

    def fingerprint(self, line: bytes) -> bytes:
        try:
            return repr(sorted(self._cells(line))).encode()
        except InvalidValueError:
            return line

    def is_whole(self, line: bytes) -> bool:
        return False

    def row(self, line: bytes) -> Row:
        return {name: self._value(cell) for name, cell in self._cells(line)}

    def _cells(self, line: bytes) -> Iterator[tuple[str, str]]:
        row = cells.split_row(text.decode(line), self._delimiter, len(self.names))
        return ((name, cell) for name, cell in zip(self.names, map(str.strip, row), strict=True) if name and cell)

    def _value(self, cell: str) -> object:
        if self._delimiter != "," and _SPREADSHEET_NUMBER.fullmatch(cell):
            return cells.parse_number(cell, self._delimiter)
        return cell == "TRUE" if cell in ("TRUE", "FALSE") else cells.guess_value(cell)


Table = JsonLines | Csv


def find(
    head: list[bytes], fits: Callable[[list[str]], bool], known: Callable[[str], bool] | None = None
) -> Table | None:
    """The table whose names fit. A name that is `known` once in lower case is taken in that form."""
    for index, line in enumerate(head):
        if line.lstrip().startswith(b"{"):
            try:
                names = list(JsonLines([]).row(line))
            except InvalidValueError:
                continue
            if fits(names):
                return JsonLines(names)
            continue
        for delimiter in sorted(cells.DELIMITERS, key=lambda mark: -line.count(mark.encode())):
            try:
                names = [cell.strip() for cell in cells.split_cells(text.decode(line), delimiter)]
            except InvalidValueError:
                continue
            names = ["" if _NO_COLUMN.fullmatch(name) else name for name in names]
            if known is not None:
                names = [usual if known(usual := re.sub(r"[\s-]+", "_", name.lower())) else name for name in names]
            while names and not names[-1]:
                names.pop()
            if fits(names):
                cells.refuse_repeats(names, index + 1)
                # A line above the header is a title only if it is too narrow to be a row.
                mark = delimiter.encode()
                titles = [above for above in head[:index] if above.strip(mark).count(mark) < max(len(names) - 1, 1)]
                return Csv(names, delimiter, [*titles, line])
    return None


@dataclass
class Trial:
    """One that is not `final` is never a cache hit.

    Without a `key`, a trial is known by its place in the file and its line. With one, `step` is its position.
    """

    step: Any
    action: Any
    reward: Any
    observation: Any = None
    extra: Row = field(default_factory=dict)
    status: str = "ok"
    final: bool = True
    key: str | None = None
    elapsed_s: float | None = None
    ended_at: int | None = None


class TableParser:
    """`header` holds whatever, besides its own values, decides what a row means. `note` is said to the user."""

    kind = "trials"

    def __init__(
        self,
        format: str,
        table: Table,
        trial: Callable[[Row], Trial],
        header: object = None,
        *,
        direction: str | None = None,
        note: str | None = None,
    ) -> None:
        self.format, self.direction, self.note = format, direction, note
        self.header = repr((format, header)).encode()
        self.is_filler, self.is_whole, self.fingerprint = table.is_filler, table.is_whole, table.fingerprint
        self._table, self._trial = table, trial

    def parse(self, lines: list[bytes]) -> Rows:
        trials: dict[bytes, Trial] = {}

        def fields(line: bytes) -> Row:
            trial = trials[line] = self._trial(self._table.row(line))
            step = 0 if trial.step is None else trial.step
            own = {"step": step, "action": trial.action, "reward": trial.reward, "observation": trial.observation}
            return trial.extra | own

        rows = trial_rows.build_rows(lines, [None] * len(lines), fields)
        good = [None if index in rows.bad else trials[line] for index, line in enumerate(lines)]
        return msgspec.structs.replace(
            rows,
            step=[
                None if not trial or trial.step is None else step for trial, step in zip(good, rows.step, strict=True)
            ],
            facts=b"".join(self._facts(trial, line) + b"\n" for trial, line in zip(good, lines, strict=True)),
        )

    def _facts(self, trial: Trial | None, line: bytes) -> bytes:
        if trial is None:
            return b""
        key = self.fingerprint(line) if trial.key is None else trial.key.encode(errors="replace")
        facts = {name: getattr(trial, name) for name in ("status", "final", "elapsed_s", "ended_at")}
        return msgspec.json.encode(
            facts | {"key": blake2b(key, digest_size=12).hexdigest(), "numbered": trial.key is not None}
        )


class Part(NamedTuple):
    """One of the runs in a file that is read whole, as lines that stand in for the file's."""

    name: str
    text: bytes
    parser: TableParser


def seconds(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 9e9 else None
