"""What other tools' results share: a record is a row of named values, and a format says which trial it is.

Such files are rewritten with more columns and with trials that have ended since. So a line is known by its values
and not by its bytes, and each trial has a key under which a later record replaces an earlier one.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from hashlib import blake2b
from itertools import compress, filterfalse
from math import inf, nan
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows, Trait
from trajstore.ingest.formats.protocol import Parser, Run
from trajstore.ingest.formats.shared import statuses, trial_rows
from trajstore.ingest.sources import Source
from trajstore.text import cells, csv_header, csv_records, text_cells
from trajstore.text import lines as text
from trajstore.text.literals import parse_json

Row = dict[str, Any]
# As spreadsheets, R and databases write them.
_WORDS = {"TRUE": True, "true": True, "FALSE": False, "false": False, "NaN": nan, "Inf": inf, "Infinity": inf}
_QUOTED_NUMBER = re.compile(rb'"[-+.0-9][-+.0-9eE]*+"')
_NUMBER_CELL = re.compile(rb'(?:^|[,;\t|])[ "]*-?[0-9][-+.0-9eE]*+[ "]*(?:[,;\t|]|$)')


def json_object(line: bytes) -> Row:
    row = parse_json(text.decode(line))
    if not isinstance(row, dict):
        raise trial_rows.wrong("the record", "a JSON object", row)
    return dict(values.plain(row, "the record"))


class JsonLines:
    """One object per line."""

    container = "jsonl"

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)

    def is_filler(self, line: bytes) -> bool:
        return not line.strip()

    def fingerprint(self, line: bytes) -> bytes:
        return line

    def is_whole(self, line: bytes) -> bool:
        return True

    def row(self, line: bytes) -> Row:
        return json_object(line)

    def number(self, value: Any, name: str) -> Any:
        return trial_rows.spelled(value, name)


class Csv:
    """Records under a header, as `csv_records` gives them. An empty cell is no value, so padding changes nothing.

    Spaces around text are part of it, unless the header is `padded` too. The columns in `texts` are never numbers, and
    those in `numbers` are known to be. The lines in `sample` are the first records, which show further columns of text.
    """

    container = "csv"

    def __init__(
        self,
        names: list[str],
        delimiter: str,
        preamble: list[bytes],
        *,
        padded: bool = False,
        sample: Sequence[bytes] = (),
    ) -> None:
        self.names, self.delimiter, self.sample = names, delimiter, sample
        self.texts: Collection[str] = ()
        self.numbers: Collection[str] = ()
        self._preamble, self._padded = tuple(preamble), padded
        self._blank = b' \t"' + delimiter.encode()

    def is_filler(self, line: bytes) -> bool:
        return line in self._preamble or not line.strip(self._blank)

    def fingerprint(self, line: bytes) -> bytes:
        try:
            return repr(sorted(self._cells(line).items())).encode()
        except InvalidValueError:
            return line

    def is_whole(self, line: bytes) -> bool:
        return False

    def agrees_with(self, line: bytes) -> bool | None:
        """As `Parser.agrees_with`. It may be asked about any line, as a header with other columns is no filler."""
        if line == self._preamble[-1]:
            return True
        if _NUMBER_CELL.search(line) or line in self._preamble:
            return None
        fits = partial(is_header, self.names)
        if not (header := csv_header.read([line.removeprefix(text.BOM)], partial(_names, known=None), fits)):
            return None
        return header.delimiter == self.delimiter and _usual(csv_header.numbered(header.names)) == _usual(self.names)

    def row(self, line: bytes) -> Row:
        row: Row = self._cells(line)
        commas = cells.has_decimal_commas(row.values(), self.delimiter)
        texts, quoted_texts = self.text_columns
        if b'"' in line:
            texts = texts | self._quoted_texts(line, row, quoted_texts)
        for name, cell in row.items():
            if name in self.texts or (name in texts and text_cells.NUMBER.fullmatch(cell.strip())):
                continue
            is_number = commas and cells.is_decimal_comma(cell.strip())
            row[name] = self.number(cell, name) if is_number else _value(cell, name)
        return row

    def number(self, value: Any, name: str) -> Any:
        """The value of a column that should hold numbers, where text may be a number or stand for none."""
        return trial_rows.spelled(value, name, self.delimiter)

    def split(self, line: bytes) -> list[str]:
        """A record's cells as text, one for each name."""
        row = cells.split_row(text.decode(line).replace(csv_records.BREAK, "\n"), self.delimiter, len(self.names))
        return [cell.strip(" \t") for cell in row] if self._padded else row

    def _cells(self, line: bytes) -> dict[str, str]:
        return {name: cell for name, cell in zip(self.names, self.split(line), strict=True) if name and cell}

    @cached_property
    def text_columns(self) -> tuple[set[str], set[str]]:
        """The columns in which the sample shows that a number is text: always, and if it is in quotes."""
        seen: dict[str, set[str]] = defaultdict(set)
        quoted: set[str] = set()
        for line in filterfalse(self.is_filler, self.sample):
            with suppress(InvalidValueError):
                row = self._cells(line)
                quoted |= self._quoted_texts(line, row, set()) if b'"' in line else set()
                for name, cell in row.items():
                    seen[name].add(cell.strip())
        texts = {name for name, found in seen.items() if text_cells.is_text_column(name, found)}
        return texts.difference(self.numbers), quoted

    def _quoted_texts(self, line: bytes, row: Row, known: set[str]) -> set[str]:
        """Quotes make text of a number only where the writer leaves numbers bare."""
        if not _QUOTED_NUMBER.search(line):
            return set()
        numeric = {name for name, cell in row.items() if text_cells.NUMBER.fullmatch(cell)}
        quoted = numeric.intersection(compress(self.names, cells.quoted(text.decode(line), self.delimiter)))
        if not quoted.isdisjoint(self.numbers):
            return set()
        return quoted & known if quoted == numeric else quoted


def is_header(names: list[str], found: list[str]) -> bool:
    """Whether a row without numbers is the header of a table like that with these names."""
    known, filled = set(_usual(names)) - {""}, set(_usual(found)) - {""}
    return len(filled) > 1 and len(known & filled) >= (2 if len(known) > 2 else 1)


def _usual(names: list[str]) -> list[str]:
    return list(map(csv_header.usual_spelling, names))


def _value(cell: str, name: str) -> object:
    if (plain := cells.PLAIN_NUMBER.fullmatch(cell)) and not (plain[1] and cell[-1] == "0"):  # Most cells.
        return float(cell) if plain[1] else int(cell)
    return _word_value(cell, name) if len(cell) < 64 and cell.isidentifier() else _other_value(cell, name)


def _other_value(cell: str, name: str) -> object:
    bare = cell.strip()
    if not bare or ("\n" in cell and bare[0] not in "[{") or text_cells.is_text(bare, name):
        return cell
    if bare.startswith("'-") and text_cells.NUMBER.fullmatch(bare[1:]):
        bare = bare[1:]  # MLflow's download keeps spreadsheets from taking a negative number for a formula.
    value = _WORDS[bare] if bare in _WORDS else cells.guess_value(bare)
    return cell if isinstance(value, str) else value


_word_value = lru_cache(4096)(_other_value)  # A table has few different words, and none is a list or a mapping.
Table = JsonLines | Csv


def find(
    head: list[bytes],
    fits: Callable[[list[str]], bool],
    known: Callable[[str], bool] | None = None,
    *,
    single: Callable[[str], bool] | None = None,
) -> Table | None:
    """The table whose names fit. A name that is `known` once in lower case is taken in that form.

    A repeated name is numbered as pandas does it, unless it must be `single`, as by default the `known` ones must.
    """
    for index, line in enumerate(head):
        if line.lstrip().startswith(b"{"):
            if (names := [name for row in objects([line]) for name in row]) and fits(names):
                return JsonLines(names)
            continue
        if header := csv_header.read(head[index:], partial(_names, known=known), partial(_fit, fits)):
            header.refuse_repeats(index + 1, single or known)
            # A line above the header is a title only if it is too narrow to be a row.
            mark, most = header.delimiter.encode(), max(len(header.names) - 1, 1)
            titles = [above for above in head[:index] if above.strip(mark).count(mark) < most]
            padded = any(name != name.strip() for name in header.written)
            below = head[index + 1 + header.line.count(csv_records.BREAK.encode()) : text.HEAD_LINES]
            sample = csv_records.joined(below, header.delimiter, len(header.names))
            names = csv_header.numbered(header.names)
            return Csv(names, header.delimiter, [*titles, header.line], padded=padded, sample=sample)
    return None


def _fit(fits: Callable[[list[str]], bool], names: list[str]) -> bool:
    return fits(csv_header.numbered(names))


def runs(source: Source, parser: Parser, table: Table) -> list[Run]:
    """The one run of a file that holds this table. A CSV record may span several lines."""
    if isinstance(table, Csv):
        records = partial(csv_records.read, source.path, source.encoding, table.delimiter, len(table.names))
        source = source._replace(text=records)
    return [Run(source, parser)]


def _names(written: list[str], known: Callable[[str], bool] | None) -> list[str]:
    """An index column's name is empty. A nameless column between others may be a parameter, so it gets a name."""
    names = list(map(str.strip, written))
    if known is not None:
        names = [usual if known(usual := csv_header.usual_spelling(name)) else name for name in names]
    named = [index for index, name in enumerate(names) if not csv_header.INDEX_COLUMN.fullmatch(name)]
    return [
        "" if index < named[0] or (name and csv_header.INDEX_COLUMN.fullmatch(name)) else name or f"column{index + 1}"
        for index, name in enumerate(names[: named[-1] + 1] if named else [])
    ]


def objects(lines: Iterable[bytes]) -> Iterator[Row]:
    """The JSON objects among the lines."""
    for line in lines:
        try:
            yield json_object(line)
        except InvalidValueError:
            continue


def columns(table: Table, head: list[bytes]) -> list[str]:
    """All names so far. In JSON, later rows may have further keys."""
    later = (name for row in objects(head) for name in row) if isinstance(table, JsonLines) else ()
    return list(dict.fromkeys([*table.names, *later]))


@dataclass
class Trial:
    """One that is not `final`, or has no reward, is never a cache hit.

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
    error: str | None = None


class TableParser(Parser):
    """`header` holds whatever, besides its own values, decides what a row means. A line to `skip` is no trial yet."""

    uses_options = True

    def __init__(
        self,
        format: str,
        table: Table,
        trial: Callable[[Row], Trial],
        header: object = None,
        *,
        direction: str | None = None,
        note: str | None = None,
        skip: Callable[[bytes], bool] | None = None,
        traits: tuple[Trait, ...] = (),
    ) -> None:
        self.format, self.direction, self.note, self.traits = format, direction, note, traits
        self.header = repr((format, header)).encode()
        self.fingerprint = table.fingerprint
        if isinstance(table, Csv):
            self.sample_bytes = sum(map(len, table.sample))
        self.table, self._trial, self._skip = table, trial, skip

    def is_filler(self, line: bytes) -> bool:
        return self.table.is_filler(line) or (self._skip is not None and self._skip(line))

    def is_whole(self, line: bytes) -> bool:
        return self.table.is_whole(line)

    def trial(self, line: bytes) -> Trial:
        return self._trial(self.table.row(line))

    def parse(self, lines: list[bytes]) -> Rows:
        trials: dict[bytes, Trial] = {}

        def fields(line: bytes) -> Row:
            trial = trials[line] = self.trial(line)
            written = trial.reward
            trial.step, trial.reward = self.table.number(trial.step, "step"), self.table.number(written, "reward")
            if trial.reward is not written and trial.reward is not None and isinstance(trial.observation, dict):
                # The reward's own column is a metric too, and is ranked by that name.
                trial.observation = {k: trial.reward if v is written else v for k, v in trial.observation.items()}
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
        key = self.table.fingerprint(line) if trial.key is None else trial.key.encode(errors="replace")
        facts = {name: getattr(trial, name) for name in ("status", "final", "elapsed_s", "ended_at")}
        if trial.error:
            facts["error"] = statuses.stored_error(trial.error)
        facts["final"] &= trial.reward is not None or trial.status != "ok"
        return msgspec.json.encode(
            facts | {"key": blake2b(key, digest_size=12).hexdigest(), "numbered": trial.key is not None}
        )


class Part(NamedTuple):
    """One of the runs in a file that is read whole, as lines that stand in for the file's.

    The lines of its `running` trials follow the `text`. They are apart because a later reading replaces them.
    """

    name: str
    text: bytes
    parser: TableParser
    running: bytes = b""

    def pieces(self) -> Generator[bytes]:
        yield from (self.text, self.running)


def nanoseconds(time_s: float | None) -> int | None:
    return round(time_s * 1e6) * 1000 if time_s else None


def seconds(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 9e9 else None
