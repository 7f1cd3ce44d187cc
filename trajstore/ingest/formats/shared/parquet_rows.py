"""A Parquet file as JSON Lines, a batch at a time. As in CSV, a null cell is no value."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.text.lines import HEAD_LINES, head_of

_BATCH_BYTES = 1 << 20
_BATCH_ROWS = 1024


def head(path: Path) -> list[bytes]:
    """One line that has every column, and then the first rows."""
    with opened(path) as (_, names), closing(read(path)) as pieces:
        return [values.JsonWriter().write(dict.fromkeys(names)), *head_of(pieces)[: HEAD_LINES - 1]]


def read(path: Path) -> Generator[bytes]:
    write = values.JsonWriter().write
    with opened(path) as (file, names):
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            size = max(1, min(_BATCH_ROWS, _BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1)))
            for batch in file.iter_batches(size, row_groups=[group], use_threads=False):
                columns = [_column(batch.column(name)) for name in names]
                rows = (zip(names, cells, strict=True) for cells in zip(*columns, strict=True))
                filled = ({name: plain(cell) for name, cell in row if cell is not None} for row in rows)
                yield b"".join(write(row) + b"\n" for row in filled)


@contextmanager
def opened(path: Path) -> Iterator[tuple[Any, list[str]]]:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            if len(set(names)) < len(names):
                raise InvalidValueError(f"the file has the column {max(names, key=names.count)!r} twice")
            yield file, names
        except InvalidValueError:
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            raise InvalidValueError(f"the Parquet data is damaged or incomplete: {error}") from None


def _column(array: Any) -> Any:
    """A float32 goes through its shortest text, so that it is 0.1 as in a CSV file, and not 0.10000000149."""
    as_text = _retyped(array.type, pa.string())
    return (
        array if as_text == array.type else array.cast(as_text).cast(_retyped(array.type, pa.float64()))
    ).to_pylist()


def _retyped(kind: Any, single: Any) -> Any:
    """The type with `single` for each float32, and without nanoseconds, which Python's times cannot hold."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        inner = _retyped(kind.value_type, single)
        return kind if inner == kind.value_type else pa.large_list(inner)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_retyped(field.type, single)) for field in kind])
    if getattr(kind, "unit", None) == "ns":
        return pa.string()
    return single if kind == pa.float32() else kind


def plain(value: Any) -> Any:
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    if isinstance(value, Decimal):  # Without decimal places, it is how databases write large integers.
        return int(value) if value.as_tuple().exponent == 0 else float(value)
    return str(value)  # A time, or bytes.
