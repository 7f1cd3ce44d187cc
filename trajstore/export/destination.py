"""The destination of an export. A file or folder appears atomically, and replaces nothing without `force`."""

from __future__ import annotations

import os
import re
import shutil
import sys
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.ingest.sources import TRAJECTORY_FILES
from trajstore.query.runs import Run

MARKER = "_trajstore_export"  # Spark, Arrow and Ray skip names that begin with an underscore.
_PORTABLE_NAME = re.compile(r"[A-Za-z0-9][\w.@+-]{0,199}", re.ASCII)


@dataclass(frozen=True)
class Destination:
    """Standard output if `path` is None."""

    engine: Engine
    path: Path | None
    force: bool = False

    def check_file(self) -> None:
        """Raise now what `file` would raise after a long preparation."""
        if self.path is not None:
            self._check(Path(os.path.realpath(self.path)), is_folder=False)

    @contextmanager
    def file(self) -> Iterator[BinaryIO]:
        if self.path is None:
            yield sys.stdout.buffer
            return
        with self._draft(is_folder=False) as draft, open(draft, "xb") as file:
            yield file

    @contextmanager
    def folder(self) -> Iterator[Path]:
        with self._draft(is_folder=True) as draft:
            draft.mkdir()
            (draft / MARKER).touch()
            yield draft

    @contextmanager
    def _draft(self, *, is_folder: bool) -> Iterator[Path]:
        if self.path is None:
            raise InvalidValueError("this export is a folder; give --output PATH")
        target = Path(os.path.realpath(self.path))
        self._check(target, is_folder=is_folder)
        draft = target.parent / f".trajstore-export-{uuid.uuid4().hex[:12]}"
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield draft
            for path in [*draft.rglob("*"), draft]:
                self.engine.disk.sync_path(path)
            self._check(target, is_folder=is_folder)  # The target may have been created during the export.
            _put_in_place(draft, target)
            self.engine.disk.sync_path(target.parent)
        except OSError as error:
            raise StorageError(f"cannot write {self.path}: {reason(error)}") from None
        finally:
            if draft.is_dir():
                shutil.rmtree(draft, ignore_errors=True)
            elif draft.exists():
                draft.unlink()

    def _check(self, target: Path, *, is_folder: bool) -> None:
        store = self.engine.layout.root
        if target.is_relative_to(store) or store.is_relative_to(target):
            raise InvalidValueError(f"{self.path} is in the store or holds it; choose another output")
        if not target.exists() or (is_folder and target.is_dir() and not any(target.iterdir())):
            return
        if not (target.is_dir() if is_folder else target.is_file()):
            wanted = "a folder" if is_folder else "a regular file"
            raise InvalidValueError(f"{self.path} exists and is not {wanted}; choose another output")
        if is_folder and not (target / MARKER).exists():
            raise InvalidValueError(f"{self.path} holds files that no export wrote; choose a new or empty folder")
        if not self.force:
            raise InvalidValueError(f"{self.path} exists; give --force to replace it")


def _put_in_place(draft: Path, target: Path) -> None:
    if not target.is_dir():
        draft.replace(target)
        return
    old = target.rename(draft.with_name(f"{draft.name}-old"))
    try:
        draft.rename(target)
    except BaseException:
        old.rename(target)
        raise
    shutil.rmtree(old, ignore_errors=True)


def run_key(name: str, run_id: str) -> str:
    """A file name that is unique to this run and cannot be mistaken for a number or a hidden file."""
    readable = re.sub(r"[^A-Za-z0-9-]+", "_", name)[-100:].strip("_-")
    return f"{readable or 'run'}_{run_id}"


def run_paths(runs: Sequence[Run]) -> dict[str, str]:
    """Map each run id to a relative path: the run's name if that is portable and unique, else its `run_key`."""
    uses = Counter(name.lower() for run in runs for name in (run.run, run_key(run.run, run.run_id)))

    def is_kept(name: str) -> bool:
        parts = name.split("/")
        return (
            uses[name.lower()] == 1
            and (len(parts) == 1 or (len(parts) == 3 and parts[2].isdecimal()))
            and all(_PORTABLE_NAME.fullmatch(part) and part.lower() not in TRAJECTORY_FILES for part in parts)
        )

    return {run.run_id: run.run if is_kept(run.run) else run_key(run.run, run.run_id) for run in runs}
