"""Rows of messages as JSON Lines or Parquet that Hugging Face's `datasets` loads.

The columns' types are known only after the last row, so the rows wait in a temporary file.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Self

import msgspec
import pyarrow as pa

from trajstore.export import parquet
from trajstore.export.shapes import Shape
from trajstore.export.text_formats import has_controls, strict_json

Row = dict[str, Any]
_CHATS = ("messages", "prompt", "chosen", "rejected")
_MESSAGE_DEPTH = 2  # A row has lists of messages.
_SAMPLED_BYTES = 10 << 20  # `datasets` takes the types of a JSON Lines file from so many of its first bytes.
_BATCH_BYTES = 4 << 20


class Spool:
    """Rows in a temporary file, as JSON lines."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, row: Row) -> None:
        self.size += self._file.write(_line(row))

    def lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(self._file)

    def rows(self) -> Iterator[Row]:
        return map(msgspec.json.decode, self.lines())


def _line(row: Row) -> bytes:
    """Characters that would steer a terminal or end a line are escaped."""
    line = msgspec.json.encode(row)
    if (not line.isascii() or b"\x7f" in line) and has_controls(line.decode()):
        line = strict_json(msgspec.json.decode(line)).encode()
    return line + b"\n"


class Dataset:
    def __init__(self, rows: Iterable[Row], spool: Spool) -> None:
        self._spool = spool
        self._shape = Shape(_MESSAGE_DEPTH)
        self._type_examples: dict[int, Row] = {}  # By number, the first rows with each column, key and type.
        self._has_late_types = False
        self.count = 0
        for row in rows:
            spool.add(row)
            if self._shape.add(row):
                self._type_examples[self.count] = row
                self._has_late_types |= spool.size > _SAMPLED_BYTES
            self.count += 1

    def _messages(self) -> dict[str, Shape]:
        return {name: column.parts[""] for name, column in self._shape.parts.items() if name in _CHATS}

    def write_jsonl(self, file: BinaryIO) -> None:
        """In a large file the few rows that show all of its types come first."""
        first = dict(self._type_examples) if self._has_late_types else {0: self._type_examples[0]}
        for name, shape in self._messages().items():
            if shape.has_mixed_types and not shape.ragged:
                # `datasets` keeps messages whole if their keys differ. Otherwise it would read each content as JSON.
                first[0] = first[0] | {name: [first[0][name][0] | {"name": None}, *first[0][name][1:]]}
        file.writelines(map(_line, first.values()))
        file.writelines(line for number, line in enumerate(self._spool.lines()) if number not in first)

    def write_parquet(self, file: BinaryIO) -> list[str]:
        """Returns notes."""
        parquet.write_batches(self._batches(), file)
        if any(
            "tool_calls" in shape.parts and shape.ragged and not shape.is_json for shape in self._messages().values()
        ):
            return [
                "in Parquet, turns without tool calls have a null tool_calls. For the few chat templates that take it "
                "for a call, such as those of Llama 3.1 and gpt-oss, write JSONL"
            ]
        return []

    def _batches(self) -> Iterator[Any]:
        plain, schema = (pa.schema(self._shape.arrow_type(storage=storage)) for storage in (True, False))
        lines = self._spool.lines()
        while True:
            rows, size = [], 0
            while size < _BATCH_BYTES and (line := next(lines, b"")):
                rows.append(self._shape.stored(msgspec.json.decode(line)))
                size += len(line)
            if not rows:
                return
            yield pa.RecordBatch.from_pylist(rows, plain).cast(schema)
