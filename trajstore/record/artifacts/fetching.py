"""Copying saved files out of the store. A copy gets its name only when it is whole and has the right hash."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError, StorageError, reason
from trajstore.log.contents import ContentError, Contents, copy_checked, hash_of
from trajstore.log.disk import Disk, draft_for
from trajstore.query.runs import only_run, select_runs, suggestion
from trajstore.record.artifacts.saved import Saved, Warn, meant, relative, saved_with, twins, warn_caller
from trajstore.record.curves import checked_step
from trajstore.record.trial_values import label

_LISTED = 20
_DRAFT = ".trajstore-fetch"


def fetch(
    engine: Engine,
    run: str,
    name: str,
    destination: Path,
    step: int | None,
    *,
    digest: str = "",
    overwrite: bool = False,
    exact: bool = True,
    warn: Warn = warn_caller,
) -> Path:
    """Copy out a file, a folder, or a part of a folder such as `checkpoint/config.json`, and return its path.

    `digest` is the start of the hash of the version that is wanted. With `overwrite`, another file is replaced.
    """
    run, name = label(run, "the run's name"), label(name, "name").rstrip("/")
    saved = _find(engine, run, name, None if step is None else checked_step(step), digest, exact=exact)
    if saved.retracted:
        warn(f"the run {saved.run!r} is retracted")
    contents, destination = Contents(engine.layout, engine.disk), destination.expanduser()
    try:
        files = _files_of(contents, saved, name)
        if name not in files:
            inside = {relative(path.removeprefix(f"{name}/")): content for path, content in files.items()}
            _copy_folder(contents, inside, destination, engine.disk)
        else:
            if destination.is_dir():
                destination /= relative(name.rpartition("/")[2])
            _copy_file(contents, files[name], destination, engine.disk, overwrite=overwrite)
    except ContentError as error:
        raise StorageError(
            f"cannot fetch {name!r} of the run {saved.run!r}: {error}; save it again, or merge a store that has it"
        ) from None
    except OSError as error:
        raise StorageError(f"cannot copy {name!r} to {destination}: {reason(error)}") from error
    return destination


def _find(engine: Engine, run: str, name: str, step: int | None, digest: str, *, exact: bool) -> Saved:
    runs = select_runs(engine, [run], exact=exact)
    everything = saved_with(engine, [one.run_id for one in runs])
    versions = [one for one in everything if one.name == name]
    if not versions:
        folders = [one for one in everything if one.is_folder and name.startswith(f"{one.name}/")]
        innermost = max((one.name for one in folders), key=len, default=None)
        versions = [one for one in folders if one.name == innermost]
    if not versions:
        hint = suggestion(name, [one.name for one in everything], "trajstore artifacts list")
        raise NotFoundError(f"the run {run!r} has no saved file named {name!r}{hint}")
    if not (versions := [one for one in versions if one.hash.startswith(digest.lower())]):
        raise NotFoundError(f"no version of {name!r} in the run {run!r} has a hash that starts with {digest!r}")
    if digest and len({one.hash for one in versions}) > 1:
        raise NotFoundError(f"several hashes of {name!r} start with {digest!r}; give more digits")
    holders = {one.run_id for one in versions}
    if not holders <= twins(runs, versions[0].run):
        only_run([one for one in runs if one.run_id in holders], run)
    if (found := meant(versions, step)) is None:
        raise NotFoundError(f"the run {run!r} has no {name!r} at step {step}; {_steps_of(versions)}")
    return found


def _steps_of(versions: Sequence[Saved]) -> str:
    steps = sorted({one.step for one in versions if one.step is not None})
    listed = "..., " * (len(steps) > _LISTED) + ", ".join(map(str, steps[-_LISTED:]))
    return f"its steps are {listed}" if steps else "it was saved without a step"


def _files_of(contents: Contents, saved: Saved, name: str) -> dict[str, str]:
    """The hash of each file that `name` covers, by a path that starts with the name."""
    if not saved.is_folder:
        return {name: saved.hash}
    files = {f"{saved.name}/{entry.path}": entry.hash for entry in contents.listing(saved.hash)}
    if chosen := {path: digest for path, digest in files.items() if f"{path}/".startswith(f"{name}/")}:
        return chosen
    raise NotFoundError(f"the saved folder {saved.name!r} has no {name!r}{suggestion(name, files)}")


def _copy_file(contents: Contents, digest: str, destination: Path, disk: Disk, *, overwrite: bool) -> None:
    if destination.exists() and not destination.is_file():
        raise InvalidValueError(f"{destination} is not a regular file")
    taken = InvalidValueError(
        f"{destination} exists and has other content; remove it, choose another path, or use `artifacts get --force`"
    )
    if _holds(destination, digest):
        return
    if os.path.lexists(destination) and not overwrite:
        raise taken
    disk.make_folder(destination.parent)
    with disk.drafting(destination.with_name(_DRAFT)) as draft:
        _copy(contents, digest, draft, disk)
        disk.publish(draft, destination, replace=overwrite)
        if draft.exists() and not draft.samefile(destination) and not _holds(destination, digest):
            raise taken  # Another process wrote it meanwhile.


def _copy_folder(contents: Contents, files: dict[str, str], destination: Path, disk: Disk) -> None:
    """A folder is never mixed into another, because a loader would take stale files for a part of the checkpoint."""
    if _holds_folder(destination, files):
        return
    exists = os.path.lexists(destination)
    if exists and (not destination.is_dir() or any(destination.iterdir())):
        raise InvalidValueError(f"{destination} exists and has other content; a folder needs a new or empty one")
    # An empty folder is filled and not replaced: it may be a mount point, or somebody's working directory.
    draft = draft_for(destination / _DRAFT if exists else destination.with_name(_DRAFT))
    try:
        for path, digest in files.items():
            disk.make_folder((draft / path).parent)
            _copy(contents, digest, draft / path, disk)
        for folder in {folder for path in files for folder in PurePosixPath(path).parents}:
            disk.sync_path(draft / folder)
        if exists:
            for entry in list(draft.iterdir()):
                disk.rename(entry, destination / entry.name)
        else:
            try:
                disk.rename(draft, destination)
            except OSError:
                if not _holds_folder(destination, files):  # The ranks of one job may all fetch it at once.
                    raise
        disk.sync_path(draft.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy(contents: Contents, digest: str, target: Path, disk: Disk) -> None:
    with contents.open(digest) as file:
        if not copy_checked(file, digest, target, disk):
            raise contents.damaged(digest)


def _holds(path: Path, digest: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hash_of(file) == digest


def _holds_folder(folder: Path, files: dict[str, str]) -> bool:
    if not folder.is_dir() or not all(_holds(folder / path, digest) for path, digest in files.items()):
        return False
    return sum(len(names) for _, _, names in os.walk(folder)) == len(files)
