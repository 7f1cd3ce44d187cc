"""The sidecar files of one iteration folder: which exist, whether they changed, and what each step's say."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trajstore.errors import InvalidValueError
from trajstore.ingest.cloudai.definition import Definition
from trajstore.ingest.cloudai.toml_files import get, number, read_toml
from trajstore.ingest.sources import ENV_FILES, local_time_ns
from trajstore.log.reader import clock_tick_ns

Status = tuple[int, int, int, int]
_T = TypeVar("_T")


class Job(NamedTuple):
    state: str | None = None
    elapsed_s: float | None = None
    ended_at: int | None = None


class Node(NamedTuple):
    gpu: str | None = None
    system: str | None = None


@dataclass
class Step:
    definition: Definition | None
    job: Job | None
    node: Node | None


def status_of(path: str | Path) -> Status:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def may_change_unseen(status: Status, since: int) -> bool:
    """Whether a status taken between `since` and now is so fresh that another write could leave it as it is."""
    changed_at, tick = status[3], clock_tick_ns(status[3])
    return since - tick < changed_at < time.time_ns() + tick


class Folder:
    """Listing costs a few `stat` calls per step and reads nothing. `on_error` hears of unreadable files."""

    def __init__(self, path: Path, on_error: Callable[[Path, Exception], None]) -> None:
        self.path = path
        self._listed_at = time.time_ns()
        self._on_error = on_error
        self.files: dict[str, Status] = {}
        self._node_files: dict[str, str] = {}
        names = os.listdir(path)
        self.steps = {int(name): name for name in names if _is_step(name) and os.path.isdir(f"{path}/{name}")}
        self.env_file = next((path / name for name in ENV_FILES if name in names), None)
        if self.env_file:
            self._note(self.env_file.name)
        for name in self.steps.values():
            self._note(f"{name}/test-run.toml")
            self._note_slurm_files(name)
        if path.name.isdecimal():
            self._note_slurm_files("../..")  # With --single-sbatch they exist once, at the run's root.

    def _note(self, name: str) -> None:
        try:
            self.files[name] = status_of(f"{self.path}/{name}")
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.islink(f"{self.path}/{name}"):
                self.files[name] = (0, 0, 0, 0)  # It is there, so rows wait for it. Reading it reports the cause.

    def _note_slurm_files(self, folder: str) -> None:
        self._note(f"{folder}/slurm-job.toml")
        try:
            names = os.listdir(f"{self.path}/{folder}/metadata")
        except OSError:
            return
        node = min((name for name in names if name.startswith("node-") and name.endswith(".toml")), default=None)
        if node:
            self._node_files[folder] = f"{folder}/metadata/{node}"
            self._note(self._node_files[folder])

    @property
    def has_sidecars(self) -> bool:
        return bool(self.files or self.steps)

    @property
    def has_slurm_files(self) -> bool:
        return bool(self._node_files) or any(name.endswith("slurm-job.toml") for name in self.files)

    def read_steps(self) -> dict[int, Step]:
        return {step: self._read_step(name) for step, name in sorted(self.steps.items())}

    def read_root(self) -> Step:
        return self._read_step("../..")

    def _read_step(self, folder: str) -> Step:
        return Step(
            self._read(f"{folder}/test-run.toml", Definition.of),
            self._read(f"{folder}/slurm-job.toml", _job),
            self._read(self._node_files.get(folder, ""), _node),
        )

    def _read(self, name: str, convert: Callable[[dict[str, Any]], _T]) -> _T | None:
        if name not in self.files:
            return None
        path = Path(os.path.normpath(self.path / name))
        try:
            if may_change_unseen(self.files[name], self._listed_at):
                return convert(read_toml(path))
            return _converted(path, self.files[name], convert)  # type: ignore[no-any-return]
        except (OSError, InvalidValueError) as error:
            self._on_error(path, error)
            return None


@lru_cache(20_000)
def _converted(path: Path, _status: Status, convert: Callable[[dict[str, Any]], Any]) -> Any:
    """Remembered, so that a watcher parses only the new step of a growing sweep."""
    return convert(read_toml(path))


def _is_step(name: str) -> bool:
    return name.isascii() and name.isdigit() and name[0] != "0"


def _job(table: dict[str, Any]) -> Job:
    state = get(table, str, "state")
    if not state:
        raise InvalidValueError("it gives no job state")
    return Job(state, number(table, "elapsed_time_sec"), local_time_ns(str(table.get("end_time"))))


def _node(table: dict[str, Any]) -> Node:
    names = get(table, str, "system", "gpu_arch_type"), get(table, str, "slurm", "cluster_name")
    return Node(*(None if name in ("", "null", "(null)") else name for name in names))
