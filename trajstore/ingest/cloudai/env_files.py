"""The sampled environment values in env.csv (`step,env`) and metadata.csv (`step,env_params.<name>,...`).

metadata.csv loses types: "8" and 8 look alike. A step's test-run.toml has the value that was applied, and a
step without one, an upstream cache hit, takes the type that the same text had in other steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest import cells, text
from trajstore.ingest.cloudai.definition import Definition
from trajstore.ingest.literals import parse_literal

_PREFIX = "env_params."


class Sample(NamedTuple):
    """`sure` is false while the line may be cut short or a value's type is in doubt.

    `guessed` says that a type was read from the text alone.
    """

    values: dict[str, Any]
    sure: bool
    extra: dict[str, Any]
    guessed: bool = False


@dataclass
class EnvFile:
    declares_env: bool = False
    samples: dict[int, list[Sample]] = field(default_factory=lambda: defaultdict(list))
    bad_lines: list[dict[str, Any]] = field(default_factory=list)


def read_env_file(path: Path, definitions: Mapping[int, Definition]) -> EnvFile:
    result = EnvFile()
    lines = _lines(path)
    number, header, finished, _ = next(lines, (1, b"", False, False))
    if not finished:
        result.declares_env = True  # The file is being written, and CloudAI only writes it for sampled values.
        return result
    delimiter = next((mark for mark in cells.DELIMITERS if mark.encode() in header), ",")
    names = [name.strip() for name in cells.split_cells(text.decode(header), delimiter)]
    names = [name.lower() if name.lower() in ("step", "env") else name for name in names]
    if "step" not in names:
        raise InvalidValueError(
            f"line {number}: expected a header with a step column, found {text.printable(header[:80])!r}"
        )
    result.declares_env = any(name == "env" or name.startswith(_PREFIX) for name in names)

    untyped: list[tuple[int, dict[str, str], bool]] = []
    for number, line, finished, oversized in lines:
        try:
            if oversized:
                raise InvalidValueError(values.TOO_LARGE)
            if line == header:
                continue
            row = dict(zip(names, cells.split_row(text.decode(line), delimiter, len(names)), strict=True))
            step = cells.parse_number(row.pop("step"), delimiter)
            if type(step) is not int:
                raise InvalidValueError(f"step: expected a whole number, found {step!r}")
            if "env" in row:
                env = parse_literal(row["env"])
                if type(env) is not dict:
                    raise InvalidValueError(f"env: expected a mapping, found {row['env'][:40]!r}")
                result.samples[step].append(Sample(env, True, {}))
            else:
                untyped.append((step, row, finished))
        except InvalidValueError as error:
            result.bad_lines.append({"line": number, "reason": str(error), "text": text.printable(line)})

    types = _Types(untyped, definitions)
    for step, row, finished in untyped:
        typed = {name: types.value(step, name, cell) for name, cell in row.items() if name.startswith(_PREFIX)}
        env = _nested({name.removeprefix(_PREFIX): value for name, (value, _) in typed.items()}, types.declared)
        extra = {name: cells.guess_value(cell) for name, cell in row.items() if name and name not in typed}
        sure = finished and all(sure for _, sure in typed.values())
        result.samples[step].append(Sample(env, sure, extra, not all(types.knows(name, row[name]) for name in typed)))
    return result


def _lines(path: Path) -> Iterator[tuple[int, bytes, bool, bool]]:
    number = 0
    with text.open_text(path) as pieces:
        for chunk in text.chunks(pieces):
            for line in chunk.lines:
                number += 1
                if line.strip():
                    yield number, line, chunk.finished, chunk.oversized


class _Types:
    def __init__(self, rows: list[tuple[int, dict[str, str], bool]], definitions: Mapping[int, Definition]) -> None:
        self.declared = {name for definition in definitions.values() for name in definition.env_names}
        self._has_definitions = bool(definitions)
        self._own: dict[tuple[int, str, str], Any] = {}
        self._seen: dict[tuple[str, str], dict[bytes, Any]] = defaultdict(dict)
        self._is_text: dict[str, set[bool]] = defaultdict(set)
        for step, row, _ in rows:
            arguments = definitions[step].arguments if step in definitions else None
            for name, cell in row.items() if arguments is not None else ():
                value = (arguments or {}).get(name.removeprefix(_PREFIX))  # TOML leaves None out.
                if cell == ("" if value is None else str(value)):
                    self._own[step, name, cell] = self._seen[name, cell][values.canonical(value)] = value
                    self._is_text[name].add(type(value) is str)

    def knows(self, name: str, cell: str) -> bool:
        return (name, cell) in self._seen

    def value(self, step: int, name: str, cell: str) -> tuple[Any, bool]:
        if (step, name, cell) in self._own:
            return self._own[step, name, cell], True
        seen = self._seen.get((name, cell))
        if seen:
            return next(iter(seen.values())), len(seen) == 1
        guess = cell if self._is_text[name] == {True} else cells.guess_value(cell)
        return guess, not self._has_definitions or type(cells.guess_value(cell)) is str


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
