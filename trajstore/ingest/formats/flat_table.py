"""Any CSV, JSON Lines or Parquet table with a row per trial, whose columns the user names."""

from __future__ import annotations

from fnmatch import fnmatchcase
from functools import lru_cache

from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.protocol import File, Format, Run
from trajstore.ingest.formats.shared import tables
from trajstore.ingest.formats.shared.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options
from trajstore.text.lines import printable

_SHOWN = 40


class FlatTable(Format):
    """It is asked last, so it also explains why a file cannot be read."""

    name = "table"
    suffixes = ()  # It is read only if the user names it.
    priority = 100

    def runs(self, file: File) -> list[Run]:
        if parser := recognise(file.head, file.options):
            return tables.runs(file.source, parser, parser.table)
        error, cure = unknown_format(file.head), advice(file.head, file.options)
        raise InvalidValueError(error if cure is None else cure if file.options.reward else f"{error}. {cure}")


FORMATS = [FlatTable()]


def unknown_format(head: list[bytes]) -> str:
    number, first = next((number, line) for number, line in enumerate(head, 1) if line.strip())
    return (
        f"line {number}: expected the CSV header step,action,reward,observation or a JSON object with those keys, "
        f"or a step log or state dump; found {printable(first[:80])!r}"
    )


def recognise(head: list[bytes], options: Options, container: str | None = None) -> TableParser | None:
    reward, step = options.reward, options.step
    named = {reward, step, *options.params}
    table = tables.find(head, lambda names: reward in names, named.__contains__) if reward else None
    if reward is None or table is None:
        return None

    @lru_cache(4096)
    def is_parameter(name: str) -> bool:
        chosen = name in options.params or any(fnmatchcase(name, pattern) for pattern in options.params)
        return name not in (reward, step) and (chosen or not options.params)

    # A misspelt parameter would make different trials look the same.
    columns = tables.columns(table, head)
    for pattern in options.params:
        if not any(name == pattern or fnmatchcase(name, pattern) for name in columns):
            raise InvalidValueError(f"no column {pattern!r}; {_listed(columns)}")
    if step and step not in columns:
        raise InvalidValueError(f"no column {step!r}; {_listed(columns)}")

    def trial(row: Row) -> Trial:
        action = {name: value for name, value in row.items() if is_parameter(name)}
        metrics = {name: value for name, value in row.items() if name not in action and name != step}
        return Trial(row.get(step) if step else None, action, row.get(reward), metrics, final=bool(action))

    return TableParser(f"table-{container or table.container}", table, trial, direction=options.direction)


def _listed(names: list[str]) -> str:
    shown = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in names if name]
    return f"its columns are {', '.join(shown[:_SHOWN])}{', ...' if shown[_SHOWN:] else ''}"


def advice(head: list[bytes], options: Options) -> str | None:
    """How to have the file read, if it looks like a table."""
    table = tables.find(head[:10], lambda names: len(names) > 1 and all(map(str.isprintable, names)))
    if table is None:
        return None
    missing = f"it has no column {options.reward!r}. " if options.reward else ""
    return (
        f"{missing}As a table, {_listed(table.names)}. "
        "To load a table of trials, name them with --reward COLUMN [--step COLUMN] [--param COLUMN]..."
    )
