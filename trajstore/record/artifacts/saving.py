"""Saving a file or a folder with a run. Its event is written only when all of its content is on disk.

New content is read twice, to hash it and then to copy it. So known content is never written, and a file that changes
meanwhile is noticed even where its modification time does not show it.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from trajstore import identity
from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.events import ArtifactSaved, Event, RunOpened
from trajstore.log import clock, listings
from trajstore.log.contents import Contents, hash_of
from trajstore.query.runs import Run, only_run, select_runs
from trajstore.record.artifacts.saved import Warn, meant, relative, saved_with, twins, warn_caller
from trajstore.record.curves import checked_step
from trajstore.record.trial_values import label

_Version = tuple[int, int]  # A file's size and modification time.


def save(engine: Engine, run: str, path: Path, step: int | None, name: str | None, *, warn: Warn = warn_caller) -> str:
    """`run` is the name or id of a run in the store, or else the name of a new one. Returns the content's hash."""
    path = path.expanduser()
    name = relative(label(os.path.basename(os.path.abspath(path)) if name is None else name, "name").rstrip("/"))
    step = None if step is None else checked_step(step)
    runs = select_runs(engine, [])
    known = _known_run(runs, run)
    run_id, run = (known.run_id, known.run) if known else (identity.named_run_id(run), run)

    contents = Contents(engine.layout, engine.disk)
    contents.remove_leftovers()
    try:
        is_folder = os.path.isdir(path)
        digest, size = _keep_folder(contents, path, engine.layout.root) if is_folder else _keep_file(contents, path)
        contents.sync()
    except OSError as error:
        raise StorageError(f"cannot save {path} in {engine.layout.root}: {reason(error)}") from error
    if engine.layout.root.is_relative_to(path.resolve()):
        warn(f"the store {engine.layout.root} is inside {path}, and is left out of what is saved")

    earlier = [one for one in saved_with(engine, {run_id, *twins(runs, run)}) if one.name == name]
    last = meant(earlier, step)
    if last is None or (last.step, last.hash, last.is_folder) != (step, digest, is_folder):
        now = clock.after(earlier[-1].time_ns + 999 if earlier else None)
        # Like the opening for a logged value, this one leaves the run's kind, scope and agent to what is recorded next.
        # It has no writer, which is how the rules know that the run has nothing else.
        opening = RunOpened(time_ns=now, run_id=run_id, run=run, scope=f"run:{run_id}", kind="curve")
        name += "/" * is_folder
        saved = ArtifactSaved(time_ns=now, run_id=run_id, run=run, name=name, step=step, size=size, hash=digest)
        events: list[Event] = [saved] if known else [opening, saved]
        engine.writer.append(events)
        engine.projection.refresh()  # So that an open shell shows it.
    return digest


def _known_run(runs: list[Run], run: str) -> Run | None:
    """The run with this id or name. If ingested runs share the name of a recorded one, it means the recorded one."""
    own_id = identity.named_run_id(run)
    matches = [one for one in runs if one.run_id in (run, own_id)] or [one for one in runs if one.run == run]
    return only_run(matches, run) if matches else None


def _keep_file(contents: Contents, path: Path) -> tuple[str, int]:
    try:
        _check_regular(path, path.stat())
        file = path.open("rb")
    except OSError as error:
        raise _unreadable(path, error) from None
    with file:
        before = _version(os.fstat(file.fileno()))
        digest, size = hash_of(file), file.tell()

        def is_unchanged() -> bool:
            return _version(os.fstat(file.fileno())) == before

        if not (is_unchanged() and (contents.has(digest) or contents.add(file, digest)) and is_unchanged()):
            raise _changed(path)
    return digest, size


def _keep_folder(contents: Contents, folder: Path, store: Path) -> tuple[str, int]:
    before = dict(_files_in(folder, store))
    if not before:
        raise InvalidValueError(f"cannot save {folder}: it has no files")
    kept = {path: _keep_file(contents, path) for path in before}
    if differing := before.items() ^ dict(_files_in(folder, store)).items():
        raise _changed(min(differing)[0])
    entries = [listings.Entry(str(path.relative_to(folder)), digest) for path, (digest, _) in kept.items()]
    return contents.add_bytes(listings.encode(entries)), sum(size for _, size in kept.values())


def _files_in(root: Path, store: Path) -> Iterator[tuple[Path, _Version]]:
    """Links are followed, because the files of a model in Hugging Face's cache are all links."""
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())]
    while pending:
        path, above = pending.pop()
        try:
            if not stat.S_ISDIR((status := path.stat()).st_mode):
                _check_regular(path, status)
                yield path, _version(status)
            elif (real := path.resolve()) in above:
                raise InvalidValueError(f"cannot save {path}: it is a link to a folder that it is in")
            elif real != store:
                pending += [(inner, (*above, real)) for inner in path.iterdir()]
            elif not above:
                raise InvalidValueError(f"cannot save {path}: it is the store itself")
        except OSError as error:
            raise _unreadable(path, error) from None


def _version(status: os.stat_result) -> _Version:
    return status.st_size, status.st_mtime_ns


def _check_regular(path: Path, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise InvalidValueError(f"cannot save {path}: it is neither a regular file nor a folder")


def _unreadable(path: Path, error: OSError) -> InvalidValueError:
    return InvalidValueError(f"cannot save {path}: {reason(error)}")


def _changed(path: Path) -> InvalidValueError:
    return InvalidValueError(f"{path} changed while it was being saved; save it again once it is complete")
