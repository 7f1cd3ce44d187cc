"""Writing a recorded run's trials to a trajectory.csv or trajectory.jsonl that CloudAI's report can read.

The store is the truth, and the file follows it: whatever a crash left unwritten is added when the run is opened
again. Rejected trials get no row, as in CloudAI.
"""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trajstore.errors import InvalidValueError
from trajstore.ingest import sources
from trajstore.ingest.formats.cloudai.trajectory_lines import CORE_COLUMNS, csv_line, record_line
from trajstore.query.cache.stored_trials import Trial
from trajstore.record.components import Components
from trajstore.record.entry import Entry

FILE_TYPES = ("csv", "jsonl")


class MirrorFile:
    def __init__(self, folder: Path, file_type: str, components: Components) -> None:
        if file_type not in FILE_TYPES:
            raise InvalidValueError(f"file_type must be csv or jsonl, got {file_type!r}")
        self.path = folder.absolute() / f"trajectory.{file_type}"
        self.run_id = sources.identify(sources.real_path(self.path)).run_id
        self._is_csv = file_type == "csv"
        self._requires_env = components.requires_env
        self._fields = [name for kind in components.custom for name in kind.fields]
        self._done: int | None = None  # How many of the run's trials have been dealt with.
        self._header()

    def _columns(self, *, env: bool) -> list[str]:
        return [*CORE_COLUMNS, *(["env_params"] if env or self._requires_env else []), *self._fields]

    def _header(self) -> list[str] | None:
        """The columns of the existing file, if they are ours. None if it is missing or empty, or no CSV file."""
        first = b""
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            first = file.readline(1 << 20)
        if not self._is_csv or not first:
            return None
        found = first.decode("utf-8-sig", "replace").rstrip("\r\n").split(",")
        if found not in (self._columns(env=False), self._columns(env=True)):
            raise InvalidValueError(
                f"{self.path}: line 1: expected the header {','.join(self._columns(env=False))}, found "
                f"{','.join(found)[:200]!r}; mirror to another folder, or move the file away"
            )
        return found

    def check(self, *, has_env: bool) -> None:
        try:
            header = self._header()
        except OSError:
            return  # The trial must be stored all the same; `catch_up` reports the fault.
        if header is not None and has_env and "env_params" not in header:
            raise InvalidValueError(
                f"{self.path} has no env_params column; open the run with components=[EnvParamsSample] and a new mirror"
            )

    def catch_up(self, trials: Sequence[Trial]) -> None:
        done, self._done = self._done, None  # After a failure, the file is asked again what it has.
        records = [self._record(Entry(trial, ())) for trial in trials[done or 0 :] if trial.status != "rejected"]
        if records:
            found = self._header()
            header = found or self._columns(env=any("env_params" in record for record in records))
            lines = [self._line(record, header) for record in records]
            if done is None:
                lines = list((Counter(lines) - self._present()).elements())
            if self._is_csv and found is None:
                lines.insert(0, csv_line(header))
            if lines:
                append_lines(self.path, b"".join(line + b"\n" for line in lines))
        self._done = len(trials)

    def _present(self) -> Counter[bytes]:
        """Only the very line counts as a trial's row: one that is torn, or another writer's, does not."""
        with contextlib.suppress(FileNotFoundError), open(self.path, "rb") as file:
            return Counter(line.rstrip(b"\r\n") for line in file)
        return Counter()

    def _record(self, entry: Entry) -> dict[str, Any]:
        observation = [] if entry.observation is None else entry.observation
        return {
            "step": entry.step,
            "action": entry.action,
            "reward": entry.reward,
            "observation": list(observation.values()) if isinstance(observation, dict) else observation,
            **({"env_params": entry.env_params} if entry.env_params or self._requires_env else {}),
            **entry.extra,
        }

    def _line(self, record: dict[str, Any], header: list[str]) -> bytes:
        return record_line(record, header if self._is_csv else None)


def append_lines(path: Path, lines: bytes) -> None:
    """A last line that a crash has torn is ended first, so that it spoils no other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab+") as file:
        size = file.seek(0, os.SEEK_END)
        torn = size > 0 and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" * torn + lines)
