"""Standard input as a file. It is named by its bytes, so the same input is the same source and any other is not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from trajstore.text.lines import CHUNK_BYTES, SPOOL_PREFIX

DASH = Path("-")


@contextmanager
def spooled(paths: Sequence[Path], stream: BinaryIO) -> Iterator[list[Path]]:
    """The paths, with a temporary copy of `stream` in the place of `-`."""
    with TemporaryDirectory(prefix=SPOOL_PREFIX) as folder:
        copy, hasher = Path(folder, "copy"), blake2b(digest_size=8)
        with open(copy, "wb") as file:
            while piece := stream.read(CHUNK_BYTES):
                hasher.update(piece)
                file.write(piece)
        copy = copy.rename(copy.with_name(f"stdin-{hasher.hexdigest()}"))
        yield [copy if path == DASH else path for path in paths]
