"""Finding the files to load among the paths that the user gave."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

from trajstore.errors import InvalidValueError, reason
from trajstore.ingest import not_loaded, sources
from trajstore.ingest.formats import registry
from trajstore.ingest.formats.protocol import OnError
from trajstore.ingest.options import Request
from trajstore.ingest.sources import TRAJECTORY_FILES, Source
from trajstore.ingest.summary import IngestSummary, Notice
from trajstore.text.lines import CHUNK_BYTES, SPOOL_PREFIX, printable

STANDARD_INPUT = Path("-")
_TABLE_SUFFIXES = (".csv", ".tsv", ".log", ".journal")
# Jupyter, file servers and desktops keep earlier copies of files in these. A .trash in lower case is a tool's own.
_COPIES = re.compile(r"\.(ipynb_checkpoints|snapshots?|zfs|stversions|Trash(es|-\d+)?)")
_NOTHING_FOUND = (
    "no trajectory.csv, trajectory.jsonl or step log in this folder, and no other tool's results; "
    "tables of your own are read if you give their --reward column"
)


def discover(
    store: Path, request: Request, summary: IngestSummary, on_count: Callable[[int], object] | None = None
) -> tuple[list[Source], dict[Path, Path]]:
    """Every source once, and the paths that the user named outright, by their real paths.

    `on_count` is told how many files the folders have given so far.
    """

    def problem(path: Path, error: Exception) -> None:
        summary.problems.append(Notice(printable(path), reason(error)))

    databases, remote = sources.split_storages(request.storages)
    files: list[Path] = []
    others: list[str] = []
    named = {source.path: source.path for source in remote}
    for path in (*request.paths, *databases):
        try:
            path.stat()
        except OSError as error:
            problem(path, error)
            summary.failed.append(printable(path))
            continue
        if path.is_dir():
            problems, before = len(summary.problems), len(files)
            for file in _walk(path, store, problem):
                if registry.is_result(file, request.encoding, request.options):
                    files.append(Path(file))
                    if on_count:
                        on_count(len(files))
                else:
                    others.append(file)
            if len(files) == before and len(summary.problems) > problems:
                summary.failed.append(printable(path))
            elif len(files) == before:
                summary.warnings.append(Notice(printable(path), _NOTHING_FOUND))
            continue
        real = real_path(path)
        owners = [real.with_name(name) for name in TRAJECTORY_FILES if sources.is_env_file(real.name)]
        owners = [owner for owner in owners if owner.exists()]  # A shell glob names sidecars too.
        if not owners:
            named[real] = path
        files += owners or [real]
    not_loaded.explain(dict.fromkeys(others), files, request, summary)
    return [as_requested(source, request) for source in (*map(sources.identify, dict.fromkeys(files)), *remote)], named


def as_requested(source: Source, request: Request) -> Source:
    return source._replace(options=request.options, encoding=request.encoding)


def real_path(path: Path) -> Path:
    return sources.real_path(path, is_result=registry.is_candidate(path.name))


def _walk(root: Path, skip: Path, on_error: OnError) -> Iterator[str]:
    """The real paths of the files under a folder that may hold results. Links are followed, each folder once."""
    seen, pending = {str(skip)}, [os.path.realpath(root)]
    while pending:
        folder = pending.pop()
        if folder not in seen:
            seen.add(folder)
            try:
                with os.scandir(folder) as entries:
                    found = sorted(filter(None, (classify(entry) or _notable(entry) for entry in entries)))
                registry.check_folder(folder, [path for path, _ in found], on_error)
            except (OSError, InvalidValueError) as error:
                on_error(Path(folder), error)
                continue
            yield from (path for path, is_file in found if is_file)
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
        if _COPIES.fullmatch(entry.name):
            return None
        return Found(os.path.realpath(entry.path) if linked else entry.path, is_file=False)
    if entry.name.endswith(_TABLE_SUFFIXES) and registry.job_folders().search(entry.path):
        return None  # This is a job's own output, of which a tree has a great deal.
    if registry.is_candidate(entry.name) and (os.path.isfile(entry.path) if linked else entry.is_file()):
        return Found(str(real_path(Path(entry.path))) if linked else entry.path, is_file=True)
    return None


def _notable(entry: os.DirEntry[str]) -> Found | None:
    is_notable = not_loaded.is_notable(entry.name) and not registry.job_folders().search(entry.path)
    return Found(entry.path, is_file=True) if is_notable and os.path.isfile(entry.path) else None


@contextmanager
def with_standard_input(paths: Sequence[Path], stream: BinaryIO) -> Iterator[list[Path]]:
    """The paths, with a temporary copy of `stream` in place of `-`.

    The copy is named by a hash of its bytes, so the same input is the same source and any other input is not.
    """
    with TemporaryDirectory(prefix=SPOOL_PREFIX) as folder:
        copy, hasher = Path(folder, "copy"), blake2b(digest_size=8)
        with open(copy, "wb") as file:
            while piece := stream.read(CHUNK_BYTES):
                hasher.update(piece)
                file.write(piece)
        copy = copy.rename(copy.with_name(f"stdin-{hasher.hexdigest()}"))
        yield [copy if path == STANDARD_INPUT else path for path in paths]
