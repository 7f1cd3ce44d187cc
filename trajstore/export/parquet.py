"""Parquet, as one file or as a Hive-style folder with a partition per run. JSON columns are plain text.

The partition column is `run_key` and not the run's name, because a name need not be unique or valid in a file name, and
because readers guess a partition's type from its text.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trajstore.errors import InvalidValueError
from trajstore.export.destination import run_key
from trajstore.export.selection import Selection
from trajstore.projection.database import identifier

_ROW_GROUP_BYTES = 32 << 20
_CASTS = {"HUGEINT": "::DECIMAL(38, 0)", "UHUGEINT": "::DECIMAL(38, 0)", "BIGNUM": "::VARCHAR", "INTERVAL": "::VARCHAR"}


def write_file(selection: Selection, file: BinaryIO) -> int:
    return write_batches(_batches(selection), file)


def write_partitions(selection: Selection, folder: Path) -> int:
    """Write one partition per run. The rows of each run must be contiguous in the selection."""
    count = 0
    for name, pieces in itertools.groupby(_by_run(_batches(selection)), key=lambda piece: piece[0]):
        (folder / name).mkdir(exist_ok=True)
        with open(folder / name / "part-0.parquet", "xb") as file:
            count += write_batches((batch for _, batch in pieces), file)
    return count


def _batches(selection: Selection) -> Iterator[Any]:
    columns = enumerate(zip(selection.columns, selection.types, strict=True), 1)
    return selection.batches([f"#{at}{_CASTS.get(kind, '')} AS {identifier(name)}" for at, (name, kind) in columns])


def _by_run(batches: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for batch in batches:
        if not len(batch):
            yield "", batch  # Without any file, readers would find no schema.
            continue
        ends = pc.run_end_encode(batch["run_id"]).run_ends.to_pylist()
        for start, end in itertools.pairwise([0, *ends]):
            yield f"run_key={run_key(batch['run'][start].as_py(), batch['run_id'][start].as_py())}", batch[start:end]


def write_batches(batches: Iterator[Any], file: BinaryIO) -> int:
    first = next(batches)
    try:
        writer = pq.ParquetWriter(file, first.schema, compression="zstd")
    except pa.ArrowNotImplementedError as error:
        raise InvalidValueError(f"Parquet cannot hold a column of this query; cast it to VARCHAR ({error})") from None
    count, group = 0, [first]
    with writer:
        for batch in itertools.chain(batches, [None]):
            if batch is None or sum(member.nbytes for member in group) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                count, group = count + sum(map(len, group)), []
            group.append(batch)
    return count
