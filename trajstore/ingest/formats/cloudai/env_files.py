"""The sampled environment values in env.csv (`step,env`) and metadata.csv (`step,env_params.<name>,...`).

metadata.csv loses types: "8" and 8 look alike. A step's test-run.toml has the value that was applied, and a
step without one, an upstream cache hit, takes the type that the same text had in other steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.jobs import flatten
from trajstore.text import cells, csv_header
from trajstore.text import lines as text
from trajstore.text.literals import parse_literal

_PREFIX = "env_params."


class Sample(NamedTuple):
    """`sure` is false if a value is missing or in doubt, and `whole` is false if the line may be cut short."""

    values: dict[str, Any]
    sure: bool
    extra: dict[str, Any]
    whole: bool = True


@dataclass
class Applied:
    """What test-run.toml files say, or said before they were deleted. `exists` is false if there never was one."""

    arguments: dict[int, Mapping[str, Any]] = field(default_factory=dict)  # By step.
    declared: set[str] = field(default_factory=set)
    exists: bool = False


@dataclass
class EnvFile:
    declares_env: bool = False
    typed: bool = False
    samples: dict[int, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    bad_lines: list[dict[str, Any]] = field(default_factory=list)


class _Row(NamedTuple):
    step: int
    cells: dict[str, str]
    finished: bool
    delimiter: str
    decimal_commas: bool

    def guess(self, name: str) -> Any:
        try:
            return cells.saved_value(self.cells[name], self.delimiter, decimal_commas=self.decimal_commas)
        except InvalidValueError:
            return self.cells[name]

    def is_ambiguous(self, name: str) -> bool:
        """Whether the cell may be text, or a spreadsheet's spelling of something else."""
        cell = self.cells[name]
        return cell in cells.SPREADSHEET_WORDS or (self.decimal_commas and cells.is_decimal_comma(cell))


def read_env_file(path: Path, applied: Applied) -> EnvFile:
    result = EnvFile()
    lines = _lines(path)
    found = _find_header(lines)
    if found is None:
        result.declares_env = True  # The file is being written, and CloudAI only writes it for sampled values.
        return result
    header, titles = found
    result.declares_env = any(name == "env" or name.startswith(_PREFIX) for name in header.names)
    result.typed = "env" in header.names

    untyped: list[_Row] = []
    for number, line, finished, oversized in lines:
        try:
            if oversized:
                raise InvalidValueError(values.TOO_LARGE)
            if cells.is_filler(line, titles):
                continue
            if not line[:1].isdigit() and (later := _header(number, line)):  # Files that were joined.
                header = later
                continue
            row = dict(zip(header.names, header.row(line), strict=True))
            commas = cells.has_decimal_commas(row.values(), header.delimiter)
            step = cells.parse_number(row.pop("step"), header.delimiter)
            if type(step) is float and step.is_integer():
                step = int(step)
            if type(step) is not int:
                raise InvalidValueError(f"step: expected a whole number, found {step!r}")
            if "env" in row:
                env = parse_literal(row["env"])
                if type(env) is not dict:
                    raise InvalidValueError(f"env: expected a mapping, found {row['env'][:40]!r}")
                result.samples[step].append(Sample(env, _fits(env, applied.arguments.get(step, {})), {}))
            else:
                untyped.append(_Row(step, _as_declared(row, applied.declared), finished, header.delimiter, commas))
        except InvalidValueError as error:
            result.bad_lines.append({"line": number, "reason": str(error), "text": text.printable(line)})

    types = _Types(untyped, applied)
    for one in untyped:
        typed = {name: types.value(one, name) for name in one.cells if name.startswith(_PREFIX)}
        env = _nested({name.removeprefix(_PREFIX): value for name, (value, _) in typed.items()}, applied.declared)
        extra = {name: one.guess(name) for name in one.cells if name and name not in typed}
        sure = all(sure for _, sure in typed.values()) and applied.declared <= env.keys()
        result.samples[one.step].append(Sample(env, sure, extra, one.finished))
    return result


def same_text(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two samples are equal but for the types that a cell of text loses."""
    one, other = _untyped(one), _untyped(other)
    return one.keys() == other.keys() and all(_equal(value, other[key]) for key, value in one.items())


def _fits(env: dict[str, Any], arguments: Mapping[str, Any]) -> bool:
    """Whether the step's test-run.toml has no other values. If it has, one of the two files is another run's."""
    both = {key: value for key, value in flatten(env).items() if key in arguments}
    return same_text(both, {key: arguments[key] for key in both})


def _untyped(env: dict[str, Any]) -> dict[str, Any]:
    return flatten({key: cells.guess_value(item) if type(item) is str else item for key, item in flatten(env).items()})


def _equal(one: object, other: object) -> bool:
    return one == other or repr(one) == repr(other)  # By repr, NaN equals NaN.


def _find_header(lines: Iterator[tuple[int, bytes, bool, bool]]) -> tuple[csv_header.Header, set[bytes]] | None:
    """The header and the titles above it. None if the first line is not finished."""
    head: list[tuple[int, bytes]] = []
    for number, line, finished, _ in islice(lines, text.HEAD_LINES):
        if not finished and not head:
            return None
        head.append((number, line))
        if header := _header(number, line):
            return header, {title for _, title in head[:-1] if not title[:1].isdigit()}
    if not head:
        return None
    number, line = head[0]
    raise InvalidValueError(f"line {number}: expected a header with a step column, found {text.printable(line[:80])!r}")


def _header(number: int, line: bytes) -> csv_header.Header | None:
    names_of = partial(csv_header.dotted_names, known=("step", "env", "env_params"))
    found = b"step" in line.lower() and csv_header.read(
        [line], names_of, lambda names: "step" in names and len(names) > 1
    )
    if not found:
        return None
    found.refuse_repeats(number)
    return found


def _as_declared(row: dict[str, str], declared: set[str]) -> dict[str, str]:
    """The row under the declared names, where its own differ from them only in case."""
    missing = {(_PREFIX + name).lower(): _PREFIX + name for name in declared if _PREFIX + name not in row}
    if not missing:
        return row
    renamed = {
        name if name.removeprefix(_PREFIX) in declared else missing.get(name.lower(), name): cell
        for name, cell in row.items()
    }
    return renamed if len(renamed) == len(row) else row


def _spells(cell: str, value: Any) -> bool:
    """Whether the cell is the value as `str` writes it, or as a spreadsheet or pandas then saves that."""
    written = "" if value is None else str(value)
    if cell == written:
        return True
    if cell in cells.SPREADSHEET_WORDS:
        return cell == written.upper()
    if type(value) not in (int, float):
        return False
    number = cells.guess_value(cell.replace(",", "."))
    rounded = float(f"{value:.15g}") if type(value) is float else value
    return type(number) in (int, float) and number in (value, rounded)


def _lines(path: Path) -> Iterator[tuple[int, bytes, bool, bool]]:
    for number, (line, chunk) in enumerate(text.read_lines(path), 1):
        if line.strip():
            yield number, line, chunk.finished, chunk.oversized


class _Types:
    def __init__(self, rows: list[_Row], applied: Applied) -> None:
        self._applied = applied
        self._own: dict[tuple[int, str, str], Any] = {}
        self._seen: dict[tuple[str, str], dict[bytes, Any]] = defaultdict(dict)
        self._is_text: dict[str, set[bool]] = defaultdict(set)
        for step, row, *_ in rows:
            arguments = applied.arguments.get(step)
            for name, cell in row.items() if arguments is not None else ():
                value = (arguments or {}).get(name.removeprefix(_PREFIX))  # TOML leaves None out.
                if _spells(cell, value):
                    self._own[step, name, cell] = self._seen[name, cell][values.canonical(value)] = value
                    self._is_text[name].add(type(value) is str)

    def value(self, row: _Row, name: str) -> tuple[Any, bool]:
        step, cell = row.step, row.cells[name]
        if (step, name, cell) in self._own:
            return self._own[step, name, cell], True
        contradicted = name.removeprefix(_PREFIX) in self._applied.arguments.get(step, ())
        seen = self._seen.get((name, cell))
        if seen:
            return next(iter(seen.values())), len(seen) == 1 and not contradicted
        guess = cell if self._is_text[name] == {True} else row.guess(name)
        doubted = contradicted or row.is_ambiguous(name)
        return guess, not doubted and (not self._applied.exists or type(cells.guess_value(cell)) is str)


def _nested(flat: dict[str, Any], declared: set[str]) -> dict[str, Any]:
    """Undo the flattening of a declared parameter whose value is a mapping."""
    result: dict[str, Any] = {}
    for key, value in flat.items():
        owner = next((name for name in declared if key.startswith(f"{name}.") and name not in flat), None)
        if owner is None or key in declared:
            result[key] = value
        else:
            *parents, last = key.removeprefix(f"{owner}.").split(".")
            table = result.setdefault(owner, {})
            for parent in parents:
                table = table.setdefault(parent, {}) if isinstance(table.get(parent, {}), dict) else table
            table[last] = value
    return result
