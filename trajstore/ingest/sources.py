"""Finding result files, and naming them so that the same file is the same source however it is reached."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from trajstore import identity
from trajstore.ingest.options import NO_OPTIONS, Options
from trajstore.text.lines import open_text, printable

TRAJECTORY_FILES = ("trajectory.csv", "trajectory.jsonl", "trajectory.csv.gz", "trajectory.jsonl.gz")
ENV_FILES = ("env.csv", "metadata.csv")
_TABLE_SUFFIXES = (".csv", ".tsv", ".log", ".journal")
_STEP_FOLDER = re.compile(r"_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d/[^/]+/\d+/\d+/")
DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
MANIFEST_SUFFIXES = (".ini", ".yaml", ".yml")
# Of the other files that are worth a look inside.
_SUFFIXES = (*DATABASE_SUFFIXES, ".json", ".jsonl", ".ndjson", *_TABLE_SUFFIXES, *MANIFEST_SUFFIXES)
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
    salt: bytes = b""  # What else its rows depend on. With another salt, the same bytes are read again.
    url: str | None = None  # Of an Optuna storage on a server, which has no file.

    def open(self) -> AbstractContextManager[Iterator[bytes]]:
        if callable(self.text):
            return closing(self.text())
        return open_text(self.path) if self.text is None else nullcontext(iter([self.text]))

    @property
    def in_iteration_folder(self) -> bool:
        """Whether the files beside it are its sidecars."""
        return is_trajectory(self.path.name)


def is_trajectory(name: str) -> bool:
    return name.lower() in TRAJECTORY_FILES


def is_env_file(name: str) -> bool:
    return name.lower().removesuffix(".gz") in ENV_FILES


def size_of(source: Source) -> int:
    try:
        return source.path.stat().st_size
    except OSError:
        return 0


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


def real_path(path: Path) -> Path:
    """Links are resolved, except that a result file linked to an anonymous blob keeps its place."""
    real = Path(os.path.realpath(path))
    is_blob = is_candidate(path.name) and not real.suffix
    if is_blob or (path.name in TRAJECTORY_FILES and real.name not in TRAJECTORY_FILES):
        return Path(os.path.realpath(path.parent), path.name)
    return real


def walk(roots: Iterable[Path], skip: Path, on_error: Callable[[Path, OSError], None]) -> Iterator[Path]:
    """The real paths of the files that may hold results under the roots, following links, visiting each folder once."""
    seen = {str(skip)}
    pending = [os.path.realpath(root) for root in roots][::-1]
    while pending:
        folder = pending.pop()
        if folder not in seen:
            seen.add(folder)
            try:
                with os.scandir(folder) as entries:
                    found = sorted(filter(None, map(classify, entries)))
            except OSError as error:
                on_error(Path(folder), error)
                continue
            yield from (Path(path) for path, is_file in found if is_file)
            pending += (path for path, is_file in reversed(found) if not is_file)


class Found(NamedTuple):
    path: str
    is_file: bool


def classify(entry: os.DirEntry[str]) -> Found | None:
    """The real path of an entry of a real folder, if it is a folder or by its name may hold results."""
    linked = entry.is_symlink()
    if entry.name in TRAJECTORY_FILES:
        return Found(str(real_path(Path(entry.path))) if linked else entry.path, is_file=True)
    if os.path.isdir(entry.path) if linked else entry.is_dir():
        return Found(os.path.realpath(entry.path) if linked else entry.path, is_file=False)
    if entry.name.endswith(_TABLE_SUFFIXES) and _STEP_FOLDER.search(entry.path):
        return None  # A CloudAI job's own output, of which a tree has a great deal.
    if is_candidate(entry.name) and (os.path.isfile(entry.path) if linked else entry.is_file()):
        return Found(str(real_path(Path(entry.path))) if linked else entry.path, is_file=True)
    return None


def is_candidate(name: str) -> bool:
    plain = name.lower().removesuffix(".gz")
    return (plain.endswith(_SUFFIXES) or plain == "trajectory.txt") and name[0] != "." and plain not in ENV_FILES
