"""Parsing new trajectory files in helper processes, a little ahead of the ingest that will ask for their rows.

Parsing is most of an ingest's work and needs no state. A helper reads the files for itself and sends rows with a
checksum of the lines that they came from. They are used only for the very same lines, so a helper that dies, or sees
a file change, costs time and nothing else.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec
from xxhash import xxh3_128_digest

from trajstore.errors import TrajstoreError
from trajstore.events import Rows
from trajstore.ingest import formats
from trajstore.ingest.formats.protocol import Parser
from trajstore.ingest.resume.chains import filler_in, without
from trajstore.text import lines as text

WORTHWHILE_BYTES = 8 << 20
_MOST_HELPERS = 3
_PIPE_BYTES = 1 << 20


class _Parsed(NamedTuple):
    file: int
    key: bytes
    rows: Rows


def _key(parser: Parser, lines: list[bytes]) -> bytes:
    return xxh3_128_digest(b"\n".join([parser.format.encode(), parser.header, *lines]))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def helper_count() -> int:
    return min(cores(), _MOST_HELPERS) if cores() > 1 else 0


def become_feeder() -> None:
    """Set up a process that only parses for a projector.

    It gives way, because a projector that fell behind would end the ingest alone, on one core.
    """
    gc.set_threshold(100_000)
    with contextlib.suppress(OSError):
        os.nice(5)


class _Helper:
    def __init__(self, paths: Sequence[Path], index: int, count: int) -> None:
        package_folder = str(Path(__file__).parents[2])
        program = f"import sys; sys.path.append({package_folder!r}); from {__name__} import main; main()"
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._output = self._process.stdout
        self._next: _Parsed | None = None
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self._output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with contextlib.suppress(OSError), self._process.stdin as orders:
            orders.write(msgspec.msgpack.encode((list(map(os.fsencode, paths)), index, count)))

    def take(self, file: int, key: bytes) -> Rows | None:
        while self._next is None or self._next.file < file:
            size = int.from_bytes(self._output.read(8))
            data = self._output.read(size)
            if not size or len(data) < size:
                return None
            self._next = msgspec.msgpack.decode(data, type=_Parsed)
        if (self._next.file, self._next.key) != (file, key):
            return None
        rows, self._next = self._next.rows, None
        return rows

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()


class Lookahead:
    """For files that will be read from their beginning, in this order. Helpers take turns at their chunks."""

    def __init__(self, paths: Sequence[Path] = (), helpers: int = 0) -> None:
        self._files = {path: number for number, path in enumerate(paths)}
        self._helpers: list[_Helper] = []
        with contextlib.suppress(OSError):  # No more processes are allowed.
            for index in range(helpers):
                self._helpers.append(_Helper(paths, index, helpers))
        if len(self._helpers) < helpers:
            self.close()

    def parser_for(self, path: Path, parser: Parser) -> Parser:
        file = self._files.pop(path, None)
        return parser if file is None or not self._helpers else cast(Parser, _Assisted(parser, self._helpers, file))

    def close(self) -> None:
        while self._helpers:
            self._helpers.pop().close()


class _Assisted:
    def __init__(self, parser: Parser, helpers: list[_Helper], file: int) -> None:
        self._parser = parser
        self._helpers = helpers
        self._file = self._turn = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._parser, name)

    def parse(self, lines: list[bytes]) -> Rows:
        rows = self._helpers[self._turn % len(self._helpers)].take(self._file, _key(self._parser, lines))
        if rows is None:
            return self._parser.parse(lines)
        self._turn += 1
        return rows


def _chunks(path: Path) -> Iterator[tuple[Parser, list[bytes]]]:
    parser = None
    # The ingest meets the same trouble, and reports it.
    with contextlib.suppress(OSError, TrajstoreError), text.open_text(path) as pieces:
        for chunk in text.chunks(pieces):
            if chunk.finished and not chunk.oversized and any(map(bytes.strip, chunk.lines)):
                parser = parser or formats.recognise(chunk.lines[: text.HEAD_LINES], path.name)
                if lines := without(chunk.lines, filler_in(chunk.lines, parser)):
                    yield parser, lines


def main() -> None:
    become_feeder()
    paths, index, count = msgspec.msgpack.decode(sys.stdin.buffer.read())
    with open(sys.stdout.fileno(), "wb") as output:
        for file, path in enumerate(paths):
            for turn, (parser, lines) in enumerate(_chunks(Path(os.fsdecode(path))), file):
                if turn % count == index:
                    data = msgspec.msgpack.encode(_Parsed(file, _key(parser, lines), parser.parse(lines)))
                    output.write(len(data).to_bytes(8) + data)
                    output.flush()
