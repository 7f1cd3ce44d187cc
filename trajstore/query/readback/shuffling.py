"""A uniform shuffle of more transitions than fit in memory.

The log holds steps in compressed blocks, so fetching them one by one would unpack a block for each. They are copied in
recorded order to a temporary file instead, and read from there in any order. Memory holds 16 bytes for each.
"""

from __future__ import annotations

import operator
import os
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np

from trajstore.errors import InvalidTypeError, InvalidValueError, StorageError, reason
from trajstore.query.readback.batches import Columns


def checked_seed(seed: Any) -> int:
    try:
        number = operator.index(seed)
    except TypeError:
        raise InvalidTypeError(f"seed must be a whole number, got {seed!r}") from None
    if number < 0:
        raise InvalidValueError(f"seed must be at least 0, got {number}")
    return number


def shuffled(chunks: Iterable[Columns], size: int, seeds: list[int]) -> Iterator[Columns]:
    """The rows of all chunks in the order that the seeds give, `size` at a time."""
    encode, decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode
    offsets = array("q", [0])
    try:
        with tempfile.TemporaryFile(prefix="trajstore-") as file:
            for chunk in chunks:
                for row in zip(*chunk, strict=True):
                    offsets.append(offsets[-1] + file.write(encode(row)))
            file.flush()
            order, descriptor = np.random.default_rng(seeds).permutation(len(offsets) - 1), file.fileno()
            for start in range(0, len(order), size):
                rows = [
                    decode(os.pread(descriptor, offsets[index + 1] - offsets[index], offsets[index]))
                    for index in order[start : start + size].tolist()
                ]
                yield Columns(*zip(*rows, strict=True))
    except OSError as error:
        raise StorageError(
            f"cannot keep the transitions to shuffle in {tempfile.gettempdir()}: {reason(error)}; "
            "set TMPDIR to a folder with room for them, or select fewer"
        ) from error
