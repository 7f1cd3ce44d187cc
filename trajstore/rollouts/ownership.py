"""Ensures that only one server serves a run.

A file lock refuses a second server. Where locks do not work across hosts, the newer server wins: it writes its name to
an owner file before it reads the log, and every server checks that file after each sync and before it replies. So the
newer server has read every event that the older one confirmed to a client.
"""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from trajstore.engine import Engine
from trajstore.errors import StorageError, reason
from trajstore.projection.lock import locked


class ReplacedError(StorageError):
    """Another server has taken over the run."""


class Ownership:
    def __init__(self, file: Path, name: bytes) -> None:
        self.file = file
        self._name = name

    def check(self) -> None:
        try:
            owner = self.file.read_bytes()
        except OSError as error:
            raise StorageError(f"cannot read {self.file}: {reason(error)}; start the server again") from error
        if owner != self._name:
            raise ReplacedError(f"another server has taken over this run: {owner[33:].decode(errors='replace')}")


@contextlib.contextmanager
def owning(engine: Engine, run_id: str, run: str) -> Iterator[Ownership]:
    folder = engine.layout.root / "servers"
    name = f"{uuid.uuid4().hex} process {os.getpid()} on {os.uname().nodename}".encode()
    with contextlib.ExitStack() as stack:
        try:
            engine.disk.make_folder(folder)
            stack.enter_context(locked(folder / f"{run_id}.lock", wait_s=1))
            engine.disk.replace_content(folder / f"{run_id}.owner", name)
        except OSError as error:
            raise StorageError(f"cannot write to {folder}: {reason(error)}") from error
        except StorageError as error:
            raise StorageError(f"the run {run!r} is being served already ({error}); give another --run") from None
        yield Ownership(folder / f"{run_id}.owner", name)
