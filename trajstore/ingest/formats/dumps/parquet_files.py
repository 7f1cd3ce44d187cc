"""Rollouts in Parquet files, as JSON lines."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from trajstore import values
from trajstore.ingest.formats.shared import parquet_rows
from trajstore.ingest.formats.shared.curves import in_pieces
from trajstore.ingest.formats.shared.rollout_rows import Row
from trajstore.text.literals import parse_json

_BATCH_ROWS = 256


def columns(path: Path) -> dict[str, type]:
    """The type of each column: float, int or object."""
    with parquet_rows.opened(path) as (file, names):
        kinds = map(file.schema_arrow.field, names)
        return {kind.name: _python_type(kind.type) for kind in kinds}


def _python_type(kind: Any) -> type:
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return float
    return int if pa.types.is_integer(kind) else object


def rows(path: Path) -> Iterator[Row]:
    with parquet_rows.opened(path) as (file, names):
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            kinds = [field.type for field in batch.schema]
            for row in batch.to_pylist():
                yield {name: _restored(row[name], kind) for name, kind in zip(row, kinds, strict=True)}


def lines(path: Path) -> Generator[bytes]:
    write = values.JsonWriter().write
    return in_pieces(write(row) + b"\n" for row in rows(path))


def _restored(value: Any, kind: Any) -> Any:
    """The value as it was before Arrow gave every struct all fields, and `datasets` stored mixed types as JSON."""
    if value is None:
        return None
    if getattr(kind, "extension_name", None) == "arrow.json":
        return parse_json(value)
    if pa.types.is_struct(kind):
        kept = (field for field in kind if value[field.name] is not None or field.name == "content")
        return {field.name: _restored(value[field.name], field.type) for field in kept}
    if type(value) is list and hasattr(kind, "value_type"):
        return [_restored(member, kind.value_type) for member in value]
    return parquet_rows.plain(value)
