"""The sidecar files of one iteration folder: which exist, whether they changed, and what each step's say."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.ingest.formats.cloudai.definition import Definition
from trajstore.ingest.formats.cloudai.job_config import JobConfig, read_job
from trajstore.ingest.formats.cloudai.scripts import ROOT, SBATCH_SCRIPT
from trajstore.ingest.formats.cloudai.slurm import Job, JobFile, Node
from trajstore.ingest.formats.cloudai.stamps import StampedFile
from trajstore.ingest.sources import ENV_FILES, is_env_file
from trajstore.log.clock import Status, may_change_unseen, status_of
from trajstore.text.toml_files import parse_toml, read_text

_T = TypeVar("_T")
_RUN = "../.."  # With --single-sbatch the Slurm files exist once, at the run's root.
HOOKS = ("pre_test", "post_test")


class TestRun(NamedTuple):
    """A test-run.toml. `jobs` remembers what `Step.job_config` made of it."""

    definition: Definition
    file: StampedFile
    jobs: dict[object, JobConfig]


class Script(NamedTuple):
    text: str
    file: StampedFile


class Step(NamedTuple):
    """A step's files. `scripts` are by their paths from its folder, and `job` is its own or its share of a batch."""

    path: Path
    test_run: TestRun | None
    scripts: dict[str, Script]
    job: Job | None
    node: Node | None

    @property
    def definition(self) -> Definition | None:
        return self.test_run.definition if self.test_run else None

    def job_config(self, action: bytes | str) -> JobConfig | None:
        """The job that the files describe, for a row with this action in JSON."""
        if self.test_run is None:
            return None
        key = (action, *((name, script.file.stamp) for name, script in self.scripts.items()))
        if key not in self.test_run.jobs:
            texts = {name: script.text for name, script in self.scripts.items()}
            self.test_run.jobs[key] = read_job(self.test_run.definition, texts, values.from_json(action))
        return self.test_run.jobs[key]


class Folder:
    """Listing costs a few `stat` calls per step and reads nothing. `on_error` hears of unreadable files.

    With `only`, no other step is looked at.
    """

    def __init__(self, path: Path, on_error: Callable[[Path, Exception], None], only: int | None = None) -> None:
        self.on_error = on_error
        self.files: dict[str, Status] = {}
        self.steps: dict[int, str] = {}
        self._path = path
        self._prefix = f"{path}/"
        self._listed_at = time.time_ns()
        self._node_files: dict[str, list[str]] = {}
        self._nodes_read: dict[str, Node | None] = {}
        self._scripts: dict[str, list[str]] = {}
        self._packed_files: dict[str, str] = {}
        names = set()
        with os.scandir(path) as entries:
            for entry in entries:
                names.add(entry.name)
                wanted = _is_step(entry.name) and only in (None, int(entry.name))
                if wanted and (os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()):
                    self.steps[int(entry.name)] = entry.name
        self._packed = any(name.endswith(".gz") for name in names)  # As after `gzip -r`.
        env_files = [name for name in ENV_FILES if name in names] or sorted(filter(is_env_file, names))
        self.env_file = path / env_files[0] if env_files else None
        if self.env_file:
            self._note(self.env_file.name)
        for name in self.steps.values():
            self._note(f"{name}/test-run.toml")
            self._note_job_files(name)
        if path.name.isdecimal():
            self._note_job_files(_RUN)

    def _note(self, name: str) -> None:
        try:
            self.files[name] = status_of(self._prefix + name)
        except OSError as error:
            if not isinstance(error, FileNotFoundError | NotADirectoryError) or os.path.islink(self._prefix + name):
                self.files[name] = (0, 0, 0, 0)  # It is there, so rows wait for it. Reading it reports the cause.
            elif self._packed and os.path.exists(packed := f"{self._prefix}{name}.gz"):
                self.files[name], self._packed_files[name] = status_of(packed), packed

    def _list(self, folder: str) -> list[str]:
        try:
            names = os.listdir(self._prefix + folder)
        except OSError:
            return []
        return sorted({name.removesuffix(".gz") for name in names} if self._packed else names)

    def _note_job_files(self, folder: str) -> None:
        self._note(f"{folder}/slurm-job.toml")
        # The folder above a lone file's may be anything, such as a home folder with many thousands of entries.
        names = self._list(folder) if folder != _RUN or self.steps or f"{_RUN}/slurm-job.toml" in self.files else []
        hooks = [f"{hook}/{test}" for hook in HOOKS if hook in names for test in self._list(f"{folder}/{hook}")]
        names += [f"{hook}/{name}" for hook in hooks for name in self._list(f"{folder}/{hook}")]
        self._scripts[folder] = [name for name in names if name.endswith(".sh")]
        if folder == _RUN and SBATCH_SCRIPT not in names:
            self._scripts[folder] = []
        for name in self._scripts[folder]:
            self._note(f"{folder}/{name}")
        nodes = list(filter(is_node_file, self._list(f"{folder}/metadata")))
        if nodes:
            self._node_files[folder] = [f"{folder}/metadata/{name}" for name in nodes]
            self._note(self._node_files[folder][0])
            if len(nodes) > 1:  # Only the first is read as a rule, but a new one must show as a change.
                self._note(f"{folder}/metadata")

    @property
    def has_sidecars(self) -> bool:
        return bool(self.files or self.steps)

    @property
    def has_slurm_files(self) -> bool:
        return bool(self._node_files) or any(name.endswith(("slurm-job.toml", SBATCH_SCRIPT)) for name in self.files)

    def defined_at(self, step: int) -> int:
        """When the step's test-run.toml was written, or 0 if it has none."""
        status = self.files.get(f"{step}/test-run.toml")
        return status[2] if status else 0

    def read_steps(self) -> dict[int, Step]:
        return {step: self._read_step(name) for step, name in sorted(self.steps.items())}

    def batch_part(self, step: int | str, definition: Definition | None = None) -> Job | None:
        """How a step went as a part of the run's one batch job, if there is one."""
        if self._batch is None:
            return None
        written = PurePosixPath(definition.output_path).parts[-3:] if definition else ()
        return self._batch.part("/".join(written or (*self._path.parts[-2:], str(step))))

    @cached_property
    def _batch(self) -> JobFile | None:
        return self._read(f"{_RUN}/slurm-job.toml", _job_file)

    @cached_property
    def _batch_scripts(self) -> dict[str, Script]:
        return {ROOT + name: script for name, script in self._read_scripts(_RUN).items()}

    def _read_step(self, folder: str) -> Step:
        test_run = self._read(f"{folder}/test-run.toml", _test_run)
        own = self._read(f"{folder}/slurm-job.toml", _job_file)
        job = own.job if own else self.batch_part(folder, test_run.definition if test_run else None)
        place = folder if folder in self._node_files else _RUN
        node = next((node for node in self._nodes(place) if node.belongs_to(job.id if job else None)), None)
        if job is not None and node is None and any(self._nodes(place)):
            job = job._replace(unproven=True)  # Either the metadata or slurm-job.toml is left from another job.
        return Step(self._path / folder, test_run, self._read_scripts(folder) | self._batch_scripts, job, node)

    def _read_scripts(self, folder: str) -> dict[str, Script]:
        found = {name: self._read(f"{folder}/{name}", _script) for name in self._scripts.get(folder, ())}
        return {name: script for name, script in found.items() if script is not None}

    def _nodes(self, folder: str) -> Iterator[Node]:
        """The nodes' metadata in the order of their names, as far as it can be read."""
        for name in self._node_files.get(folder, ()):
            if name not in self._nodes_read:
                if name not in self.files:
                    self._note(name)
                self._nodes_read[name] = self._read(name, _node)
            if (node := self._nodes_read[name]) is None:
                return
            yield node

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


_remembered: Any = lru_cache(30_000)(_converted)  # So that a watcher parses only the new step of a growing sweep.


def is_node_file(name: str) -> bool:
    return name.startswith("node-") and name.endswith(".toml")


def _is_step(name: str) -> bool:
    return name.isascii() and name.isdigit() and name[0] != "0"


def _test_run(content: str, path: str, status: Status) -> TestRun:
    return TestRun(Definition.of(parse_toml(content)), StampedFile.of(path, content, status[2]), {})


def _script(content: str, path: str, status: Status) -> Script:
    return Script(content.replace("\r\n", "\n"), StampedFile.of(path, content, status[2]))


def _job_file(content: str, *_: object) -> JobFile:
    return JobFile.of(parse_toml(content))


def _node(content: str, path: str, status: Status) -> Node:
    return Node.of(StampedFile.of(path, content, status[2]), parse_toml(content))
