"""Naming result files, so that the same file is the same source however it is reached."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from trajstore import identity
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.text.lines import open_text, printable

TRAJECTORY_FILES = ("trajectory.csv", "trajectory.jsonl", "trajectory.csv.gz", "trajectory.jsonl.gz")
ENV_FILES = ("env.csv", "metadata.csv")
_EPISODE_NAME = re.compile(
    r"(.*?)(?:(?:^|[._-])(?:state|reset|steps|trajectory))?(?:\.[^.]*)?\Z", re.DOTALL | re.IGNORECASE
)
_TIMESTAMP = re.compile(r"(.*)_(\d{4}-\d\d-\d\d)_(\d\d)-(\d\d)-(\d\d)", re.DOTALL)


class Source(NamedTuple):
    path: Path
    id: int
    run_id: str
    run: str
    started_at: int | None
    # What is read in the file's place, whole or as a stream: its records one to a line, or a small file's text.
    text: bytes | Callable[[], Generator[bytes]] | None = None
    options: Options = NO_OPTIONS
    encoding: str | None = None
    salt: bytes = b""  # What else its rows depend on. With another salt, the same bytes are read again.
    url: str | None = None  # Of a database on a server, which has no file.

    def open(self) -> AbstractContextManager[Iterator[bytes]]:
        if callable(self.text):
            return closing(self.text())
        return open_text(self.path, self.encoding) if self.text is None else nullcontext(iter([self.text]))

    @property
    def in_iteration_folder(self) -> bool:
        """Whether the files beside it are its sidecars."""
        return is_trajectory(self.path.name)


def is_trajectory(name: str) -> bool:
    return name.lower() in TRAJECTORY_FILES


def is_env_file(name: str) -> bool:
    return name.lower().removesuffix(".gz") in ENV_FILES


def identify(path: Path) -> Source:
    """The source of a real path. A CloudAI timestamp names a run wherever it is copied; else its path does."""
    name = path.name.removesuffix(".gz")
    folder = printable(path.parent).split(os.sep)
    standard = path.name in TRAJECTORY_FILES
    in_tree = len(folder) > 3 and folder[-1].isdecimal()
    run = "/".join(folder[-3:] if in_tree else folder[-1:])
    if not standard:
        run = f"{run}/{printable(Path(name))}" if in_tree else printable(Path(name)).rsplit(".", 1)[0]
    stamp = _TIMESTAMP.fullmatch(folder[-3]) if in_tree else None
    key = ("name", run) if stamp else ("path", printable(path.parent if standard else path.with_name(name)))
    return Source(
        path, identity.short_id(*key, printable(Path(name))), identity.run_id(*key), run or name, _time_ns(stamp)
    )


def split_storages(urls: Sequence[str]) -> tuple[list[Path], list[Source]]:
    """Storage URLs as SQLite files, and as sources on servers, which are named without user or password."""
    files, remote = [], []
    for url in urls:
        scheme, mark, rest = url.partition("://")
        if not mark:
            files.append(Path(url))
        elif scheme.startswith("sqlite"):
            files.append(Path(rest[1:].partition("?")[0]))
        else:
            name = f"{scheme.partition('+')[0]}:{rest.rpartition('@')[2].partition('?')[0]}"
            key = ("storage", name)
            remote.append(Source(Path(name), identity.short_id(*key), identity.run_id(*key), name, None, url=url))
    return files, remote


def of_episode(source: Source, recorded_run: str | None = None) -> Source:
    """The source in the run that `x.jsonl`, `x.reset.json` and `x.state.json` share, or in a recorded run."""
    if recorded_run:
        return source._replace(run_id=identity.named_run_id(recorded_run), run=recorded_run)
    folder, name = printable(source.path.parent), printable(Path(source.path.name.removesuffix(".gz")))
    stem = _EPISODE_NAME.sub(r"\1", name, count=1)
    return source._replace(run_id=identity.run_id("steps", folder, stem), run=stem or os.path.basename(folder) or name)


def _time_ns(stamp: re.Match[str] | None) -> int | None:
    return local_time_ns("{}T{}:{}:{}".format(*stamp.groups()[1:])) if stamp else None


def local_time_ns(text: str) -> int | None:
    """CloudAI and Slurm write local time without a zone, so it is taken to be this machine's."""
    try:
        seconds = int(datetime.fromisoformat(text).timestamp())
    except (ValueError, OverflowError, OSError):
        return None
    return seconds * 10**9 if abs(seconds) < 9 * 10**9 else None


def scenario_and_case(run: str) -> tuple[str, str] | None:
    parts = run.split("/")
    if len(parts) < 3:
        return None
    stamp = _TIMESTAMP.fullmatch(parts[0])
    return stamp[1] if stamp else parts[0], parts[1]


def real_path(path: Path, *, is_result: bool = False) -> Path:
    """Links are resolved, except that a result file which links to a blob without a suffix keeps its own name."""
    real = Path(os.path.realpath(path))
    if (is_result and not real.suffix) or (path.name in TRAJECTORY_FILES and real.name not in TRAJECTORY_FILES):
        return Path(os.path.realpath(path.parent), path.name)
    return real
