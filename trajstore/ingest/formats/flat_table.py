"""Any CSV, JSON Lines or Parquet table with a row per trial, whose columns the user names."""

from __future__ import annotations

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats import tables
from trajstore.ingest.formats.tables import Row, TableParser, Trial
from trajstore.ingest.options import Options

_SHOWN = 40


def recognise(head: list[bytes], options: Options, format: str | None = None) -> TableParser | None:
    reward, step = options.reward, options.step
    named = {reward, step, *options.params}
    table = tables.find(head, lambda names: reward in names, named.__contains__) if reward else None
    if reward is None or table is None:
        return None

    def is_parameter(name: str) -> bool:
        chosen = name in options.params or any(fnmatchcase(name, pattern) for pattern in options.params)
        return name not in (reward, step) and (chosen or not options.params)

    # A misspelt parameter would make different trials look the same. In JSON, later rows may have further keys.
    for pattern in filter(None, (step, *options.params)):
        found = any(name == pattern or fnmatchcase(name, pattern) for name in table.names)
        if not found and (isinstance(table, tables.Csv) or not any(pattern.encode() in line for line in head)):
            raise InvalidValueError(f"no column {pattern!r}; {_listed(table.names)}")

    def trial(row: Row) -> Trial:
        action = {name: value for name, value in row.items() if is_parameter(name)}
        metrics = {name: value for name, value in row.items() if name not in action and name != step}
        final = row.get(reward) is not None
        return Trial(row.get(step) if step else None, action, row.get(reward), metrics, final=final)

    format = format or ("table-csv" if isinstance(table, tables.Csv) else "table-jsonl")
    return TableParser(format, table, trial, direction=options.direction)


def _listed(names: list[str]) -> str:
    shown = [name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in names if name]
    return f"its columns are {', '.join(shown[:_SHOWN])}{', ...' if shown[_SHOWN:] else ''}"


def advice(head: list[bytes], options: Options) -> str | None:
    """How to have the file read, if it looks like a table."""
    table = tables.find(head[:10], lambda names: len(names) > 1 and all(map(str.isprintable, names)))
    if table is None:
        return None
    missing = f"It has no column {options.reward!r}. " if options.reward else ""
    return (
        f"{missing}As a table, {_listed(table.names)}. "
        "To load a table of trials, name them with --reward COLUMN [--step COLUMN] [--param COLUMN]..."
    )


def parquet_lines(path: Path) -> tuple[bytes, bytes]:
    """A JSON object with every column, and the rows as JSON Lines. As in CSV, a null cell is no value."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    write = values.JsonWriter().write
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file)
            names = [name for name in table.schema_arrow.names if not name.startswith("__index_level_")]
            rows = (row for batch in table.iter_batches(4096) for row in batch.to_pylist())
            filled = ({name: _plain(row[name]) for name in names if row[name] is not None} for row in rows)
            return write(dict.fromkeys(names)), b"".join(write(row) + b"\n" for row in filled)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        raise InvalidValueError(f"the Parquet data is damaged or incomplete: {error}") from None


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    if value is None or isinstance(value, int | float | str):
        return value
    return float(value) if hasattr(value, "as_integer_ratio") else str(value)  # A decimal; a time or bytes.
