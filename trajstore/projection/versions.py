"""Versions of the tables. A publish adds a numbered folder under `tables/versions/`, and changes nothing in the others.

A version's folder holds its manifest, the slots that were written for it, and the shell's queries. It is
prepared under a temporary name and then renamed. Only one rename to a number can succeed, so projectors need no lock.

trajstore reads the newest version. The DuckDB shell reads the queries through the link `tables/shell/current`, and then
opens the slots by their own names, so a scan sees all of one version or fails. See `scans`.
"""

from __future__ import annotations

import contextlib
import errno
import os
import time
from itertools import groupby
from pathlib import Path

import msgspec

from trajstore.log.disk import Disk, draft_for, draft_suffix
from trajstore.log.reader import fresh_listing
from trajstore.log.segment import fresh_status
from trajstore.projection import scans
from trajstore.projection.scans import CURRENT

_MANIFEST = "manifest.json"
_LINK = "link-"
# A replaced version is kept for the queries that are reading it: for a minute, or less once there are many.
GRACE_S, _SHORT_GRACE_S, _MANY = 60.0, 5.0, 100


class Slot(msgspec.Struct, frozen=True):
    """A DuckDB file that never changes. `file` is its path from the folder of versions."""

    kind: str
    file: str
    size: int = 0
    rows: int = 0
    is_bulk: bool = False  # Whether it has large blocks.
    layout: str = ""  # A hash of the columns of a slot of trials.
    only_trials: bool = False  # Whether it is a slot of trials without bad, superseded or otherwise hidden lines.


class Version(msgspec.Struct, frozen=True, kw_only=True):
    """A manifest. `columns` are those that some slot of trials has. `fields` is the state of `resolve.fields`."""

    number: int
    store_id: str
    rules_id: str
    slots: list[Slot]
    columns: list[str]
    fields: msgspec.Raw

    def of(self, kind: str) -> list[Slot]:
        return [slot for slot in self.slots if slot.kind == kind]

    @property
    def only_trials(self) -> bool:
        return all(slot.only_trials for slot in self.of("trials"))


class ClashError(Exception):
    """Another projector published a version while this one was at work."""


def folder_name(number: int) -> str:
    return f"{number:09d}"


class Versions:
    def __init__(self, tables: Path, disk: Disk) -> None:
        self.tables = tables
        self.folder = tables / "versions"
        self._disk = disk

    def _names(self) -> list[str]:
        try:
            return sorted(fresh_listing(self.folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def newest(self) -> tuple[int, bytes]:
        """The number and the manifest of the newest version; 0 and nothing if there is none."""
        name = max(filter(str.isdecimal, self._names()), default="0")
        return int(name), self._manifest(name)

    def _manifest(self, name: str) -> bytes:
        try:
            return (self.folder / name / _MANIFEST).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return b""

    def is_whole(self, version: Version) -> bool:
        """Whether every slot is there, and so are the shell's queries."""
        try:
            home = self.folder / folder_name(version.number)
            return all((home / name).read_bytes() == text for name, text in _queries(version).items()) and all(
                (self.folder / slot.file).stat().st_size == slot.size for slot in version.slots
            )
        except FileNotFoundError:
            return False

    def begin(self, number: int) -> Path:
        """A new folder in which to prepare a version."""
        draft = draft_for(self.folder / folder_name(number))
        self._disk.make_folder(self.folder)
        self._disk.mkdir(draft)
        return draft

    def publish(self, draft: Path, version: Version) -> bytes:
        """Make the draft, whose slots are synced, the newest version. Returns its manifest."""
        manifest = msgspec.json.encode(version)
        for path in (Path(slot.file) for slot in version.slots):
            if path.is_absolute():
                self._disk.symlink(path, draft / path.name)
        for name, text in _queries(version).items():
            fd = self._disk.create(draft / name)
            try:
                self._disk.write(fd, text)
                self._disk.sync(fd)
            finally:
                self._disk.close(fd)
        self._disk.replace_content(draft / _MANIFEST, manifest)
        try:
            self._disk.rename(draft, self.folder / folder_name(version.number))
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise ClashError from error
            raise
        self._disk.sync_path(self.folder)
        if self.newest()[0] != version.number and self._manifest(folder_name(version.number + 1)) == b"":
            raise ClashError  # The number was free only because that version had been removed again.
        return manifest

    def is_shown(self, number: int) -> bool:
        try:
            fresh_status(str((self.tables / CURRENT).parent))  # NFS may have the link in its cache.
            return os.readlink(self.tables / CURRENT) == f"../versions/{folder_name(number)}"
        except OSError:
            return False

    def show(self, number: int) -> None:
        """Point the shell to a version.

        The link gets a second name, which keeps it alive after it is replaced. Otherwise an NFS client that still has
        it in its cache would get an error. It is made outside its folder, so that the folder changes only once: an
        NFSv3 client misses a second change in the same tick of the server's clock.
        """
        current, draft = self.tables / CURRENT, draft_for(self.tables / _LINK)
        if current.is_dir() and not current.is_symlink():  # The store was copied by a program that follows links.
            self.discard(current)
        self._disk.make_folder(current.parent)
        try:
            self._disk.symlink(Path("../versions", folder_name(number)), draft)
            with contextlib.suppress(OSError):
                self._disk.link(draft, self.folder / f"{_LINK}{folder_name(number)}")
            self._disk.rename(draft, current)
        finally:
            with contextlib.suppress(OSError):
                self._disk.remove(draft)

    def discard(self, folder: Path, keep: frozenset[str] = frozenset()) -> None:
        """Remove a link, or else the files of a folder except those to `keep`, and then the folder if it is empty."""
        with contextlib.suppress(OSError):
            if folder.is_symlink():
                self._disk.remove(folder)
            for name in sorted(os.listdir(folder), key=lambda name: name == _MANIFEST):
                if f"{folder.name}/{name}" not in keep:
                    self._disk.remove(folder / name)
            self._disk.rmdir(folder)

    def remove_drafts(self, newest: int, *, locked: bool) -> None:
        """A draft can no longer be published once its number is taken. Under the lock, this host's are all dead."""
        for path in self.tables.glob(f"{_LINK}*{draft_suffix()}") if locked else ():
            self.discard(path)
        for name in self._names():
            number, dot, _ = name.partition(".")
            if dot and number.isdecimal() and (int(number) <= newest or (locked and name.endswith(draft_suffix()))):
                self.discard(self.folder / name)

    def remove_old(self) -> None:
        """Remove the versions that were replaced long enough ago, except for the slots that later versions use."""
        names = list(filter(str.isdecimal, self._names()))
        now, oldest_kept = time.time(), 0
        for index, name in enumerate(names):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                age = now - (self.folder / name / _MANIFEST).stat().st_mtime
                if age < (min(_SHORT_GRACE_S, GRACE_S) if len(names) - index > _MANY else GRACE_S):
                    break
                oldest_kept = index
        has_expired = any((self.folder / name / _MANIFEST).exists() for name in reversed(names[:oldest_kept]))
        if has_expired and (version := decode(self._manifest(names[oldest_kept]))):
            for name in names[:oldest_kept]:
                self.discard(self.folder / f"{_LINK}{name}")
                self.discard(self.folder / name, frozenset(slot.file for slot in version.slots))


def decode(manifest: bytes) -> Version | None:
    try:
        return msgspec.json.decode(manifest, type=Version)
    except (msgspec.DecodeError, UnicodeError):
        return None


def _queries(version: Version) -> dict[str, bytes]:
    """A slot of another folder of tables is named by a link."""
    files: dict[str, list[list[str]]] = {}
    for kind in {slot.kind for slot in version.slots}:
        for _, group in groupby(version.of(kind), key=lambda slot: slot.layout):
            paths = (Path(slot.file) for slot in group)
            names = [
                f"{folder_name(version.number)}/{path.name}" if path.is_absolute() else str(path) for path in paths
            ]
            files.setdefault(kind, []).append(names)
    return scans.queries(files, version.columns, only_trials=version.only_trials)
