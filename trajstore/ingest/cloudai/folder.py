"""The sidecar files of one iteration folder: which exist, whether they changed, and what each step's say."""

from __future__ import annotations

import os
import struct
import time
from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trajstore.errors import InvalidValueError
from trajstore.ingest.cloudai.definition import Definition
from trajstore.ingest.cloudai.toml_files import get, number, parse_toml, read_text
from trajstore.ingest.sources import ENV_FILES, is_env_file, local_time_ns
from trajstore.log.reader import clock_tick_ns

Status = tuple[int, int, int, int]
_T = TypeVar("_T")
_ROOT = "../.."  # With --single-sbatch the Slurm files exist once, at the run's root.
_HASH_BYTES = 8
_STAMP = struct.Struct(f"<{_HASH_BYTES}sqd")


class Job(NamedTuple):
    state: str | None = None
    elapsed_s: float | None = None
    ended_at: int | None = None


class Node(NamedTuple):
    gpu: str | None = None
    system: str | None = None


class TestRun(NamedTuple):
    """A test-run.toml. Its `stamp` has the hash and length of its text and the time that it was written."""

    definition: Definition
    path: str
    stamp: bytes

    def has_text_of(self, stamp: bytes) -> bool:
        return self.stamp[:_HASH_BYTES] == stamp[:_HASH_BYTES]

    def continues(self, stamp: bytes) -> bool:
        """Whether this is the file that had `stamp`, perhaps when it was half-written."""
        digest, length, _ = _STAMP.unpack(stamp)
        own_digest, own_length, _ = _STAMP.unpack(self.stamp)
        if own_length <= length:
            return self.has_text_of(stamp)
        try:
            content = read_text(self.path, own_length)
        except (OSError, InvalidValueError):
            return False
        return (_hash(content), _hash(content[:length])) == (own_digest, digest)


class Step(NamedTuple):
    test_run: TestRun | None
    job: Job | None
    node: Node | None

    @property
    def definition(self) -> Definition | None:
        return self.test_run.definition if self.test_run else None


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
        self.on_error = on_error
        self.files: dict[str, Status] = {}
        self.steps: dict[int, str] = {}
        self._prefix = f"{path}/"
        self._listed_at = time.time_ns()
        self._node_files: dict[str, str] = {}
        self._packed_files: dict[str, str] = {}
        names = set()
        with os.scandir(path) as entries:
            for entry in entries:
                names.add(entry.name)
                if _is_step(entry.name) and (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                    self.steps[int(entry.name)] = entry.name
        self._packed = any(name.endswith(".gz") for name in names)  # As after `gzip -r`.
        env_files = [name for name in ENV_FILES if name in names] or sorted(filter(is_env_file, names))
        self.env_file = path / env_files[0] if env_files else None
        if self.env_file:
            self._note(self.env_file.name)
        for name in self.steps.values():
            self._note(f"{name}/test-run.toml")
            self._note_slurm_files(name)
        if path.name.isdecimal():
            self._note_slurm_files(_ROOT)

    def _note(self, name: str) -> None:
        try:
            self.files[name] = status_of(self._prefix + name)
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.islink(self._prefix + name):
                self.files[name] = (0, 0, 0, 0)  # It is there, so rows wait for it. Reading it reports the cause.
            elif self._packed and os.path.exists(packed := f"{self._prefix}{name}.gz"):
                self.files[name], self._packed_files[name] = status_of(packed), packed

    def _note_slurm_files(self, folder: str) -> None:
        self._note(f"{folder}/slurm-job.toml")
        try:
            names = os.listdir(f"{self._prefix}{folder}/metadata")
        except OSError:
            return
        names = [name.removesuffix(".gz") for name in names] if self._packed else names
        nodes = [name for name in names if name.startswith("node-") and name.endswith(".toml")]
        if nodes:
            self._node_files[folder] = f"{folder}/metadata/{min(nodes)}"
            self._note(self._node_files[folder])

    @property
    def has_sidecars(self) -> bool:
        return bool(self.files or self.steps)

    @property
    def has_slurm_files(self) -> bool:
        return bool(self._node_files) or any(name.endswith("slurm-job.toml") for name in self.files)

    def defined_at(self, step: int) -> int:
        """When the step's test-run.toml was written, or 0 if it has none."""
        status = self.files.get(f"{step}/test-run.toml")
        return status[2] if status else 0

    def read_steps(self) -> dict[int, Step]:
        return {step: self._read_step(name) for step, name in sorted(self.steps.items())}

    def read_root(self) -> Step:
        return self._read_step(_ROOT)

    def _read_step(self, folder: str) -> Step:
        return Step(
            self._read(f"{folder}/test-run.toml", _test_run),
            self._read(f"{folder}/slurm-job.toml", _job),
            self._read(self._node_files.get(folder, ""), _node),
        )

    def _read(self, name: str, convert: Callable[[str, str, Status], _T]) -> _T | None:
        status = self.files.get(name)
        if status is None:
            return None
        path = self._packed_files.get(name, self._prefix + name)
        try:
            return (_converted if may_change_unseen(status, self._listed_at) else _remembered)(convert, path, status)
        except (OSError, InvalidValueError) as error:
            self.on_error(Path(os.path.normpath(path)), error)
            return None


def _converted(convert: Callable[[str, str, Status], _T], path: str, status: Status) -> _T:
    return convert(read_text(path, status[1]), path, status)


_remembered: Any = lru_cache(20_000)(_converted)  # So that a watcher parses only the new step of a growing sweep.


def _is_step(name: str) -> bool:
    return name.isascii() and name.isdigit() and name[0] != "0"


def _hash(content: str) -> bytes:
    return blake2b(content.encode(), digest_size=_HASH_BYTES).digest()


def _test_run(content: str, path: str, status: Status) -> TestRun:
    return TestRun(Definition.of(parse_toml(content)), path, _STAMP.pack(_hash(content), len(content), status[2]))


def _job(content: str, *_: object) -> Job:
    table = parse_toml(content)
    state = get(table, str, "state")
    if not state:
        raise InvalidValueError("it gives no job state")
    return Job(state, number(table, "elapsed_time_sec"), local_time_ns(str(table.get("end_time"))))


def _node(content: str, *_: object) -> Node:
    table = parse_toml(content)
    names = get(table, str, "system", "gpu_arch_type"), get(table, str, "slurm", "cluster_name")
    return Node(*(None if name in ("", "null", "(null)") else name for name in names))
