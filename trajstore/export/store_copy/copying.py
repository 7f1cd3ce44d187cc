"""Writing the copy. Its log has another name until it is whole, so no command takes what a kill leaves for a store."""

from __future__ import annotations

import contextlib
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, StorageError, reason
from trajstore.events import ArtifactSaved, ComponentRegistered, Event, FileChecked
from trajstore.export.store_copy import secrets
from trajstore.export.store_copy.files import Files
from trajstore.export.store_copy.selection import Selection
from trajstore.log import packs
from trajstore.log.contents import ContentError, Contents
from trajstore.log.disk import Disk
from trajstore.log.excerpts import Excerpts
from trajstore.log.frames import Frame
from trajstore.log.layout import Layout
from trajstore.log.position import Position
from trajstore.log.reader import LogReader
from trajstore.log.references import References
from trajstore.log.verify import lost_frames

_encode = msgspec.msgpack.Encoder().encode


@dataclass
class Copied:
    """`masked` counts the events that lost a credential, by their tag. `shared` files are also a left-out run's."""

    events: int = 0
    files: int = 0
    masked: Counter[str] = field(default_factory=Counter)
    withheld: list[str] = field(default_factory=list)
    shared: int = 0
    damage: list[str] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)  # Those of the given secrets that the chosen runs do not have.


class _Unfinished(Layout):
    @property
    def log(self) -> Path:
        return self.root / "unfinished-copy"


def copy(
    engine: Engine, selection: Selection, destination: Path, given: Sequence[str] = (), *, skip_damage: bool = False
) -> Copied:
    """`given` are secrets to remove besides those that are recognised."""
    target, disk = Layout(destination.resolve()), engine.disk
    unfinished = _Unfinished(target.root)
    _check(engine.layout, unfinished, destination)
    copier = _Copier(engine.layout, selection, disk, skip_damage)
    try:
        known = secrets.Secrets({*given, *copier.survey()})
        with contextlib.ExitStack() as undo:
            if not target.root.exists():
                disk.make_folder(target.root)
                undo.callback(_remove_if_empty, target.root)
            unfinished.log.mkdir()  # It fails if another copy has begun meanwhile.
            undo.callback(shutil.rmtree, unfinished.log, ignore_errors=True)
            copied = copier.write(unfinished, known)
            disk.publish(unfinished.log, target.log)
    except OSError as error:
        raise StorageError(f"cannot copy to {destination}: {reason(error)}. The store is unchanged") from error
    copied.unmet = [secret for secret in given if secret not in known.met]
    return copied


def _check(source: Layout, target: _Unfinished, name: Path) -> None:
    if target.root.is_relative_to(source.root):
        raise InvalidValueError(f"{name} is the store or is inside it; give a folder outside it")
    if target.log.exists():
        raise InvalidValueError(f"{name} has a copy that is running or was killed; remove it, or give another folder")
    if target.root.exists() and (not target.root.is_dir() or any(target.root.iterdir())):
        raise InvalidValueError(f"{name} exists; a copy needs a new or empty folder, and `merge` adds to a store")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


class _Copier:
    def __init__(self, source: Layout, selection: Selection, disk: Disk, skip_damage: bool) -> None:
        self._source, self._selection, self._disk, self._skip_damage = source, selection, disk, skip_damage
        self._contents = Contents(source, disk)
        self._left_out = References()
        self._result = Copied()

    def _frames(self) -> Iterator[Frame]:
        reader = LogReader(self._source.log, Position())
        for frame in reader.frames():
            if self._selection.position.has_frame(frame.header.writer, frame.header.sequence):
                yield frame
        damage = list(map(str, reader.damage())) or lost_frames(reader.position, self._selection.position)
        self._note_damage(damage)

    def _note_damage(self, damage: list[str]) -> None:
        if damage and not self._skip_damage:
            raise StorageError(
                f"the store is damaged, so a copy could lack rows or retractions ({damage[0]}). "
                "Repair it as `trajstore verify` says, or give --skip-damage to copy what is intact"
            )
        self._result.damage += [place for place in damage if place not in self._result.damage]

    def survey(self) -> set[str]:
        """Find the secrets. One that only a left-out run calls by its name may be in a kept run's text too."""
        found: set[str] = set()
        kept = References()
        for frame in self._frames():
            for event in (events := frame.events()):
                found.update(secrets.in_event(event))
            if with_content := [event for event in events if isinstance(event, ArtifactSaved | ComponentRegistered)]:
                kept.note(chosen := self._selection.kept_of(with_content))
                self._left_out.note(e for e in with_content if isinstance(e, ArtifactSaved) and e not in chosen)
        for digest in kept.hashes(self._contents):
            with contextlib.suppress(ContentError), self._contents.open(digest) as file:  # `write` reports it.
                found.update(secrets.in_file(file))
        return found

    def write(self, target: Layout, known: secrets.Secrets) -> Copied:
        result, disk, excerpts = self._result, self._disk, Excerpts()
        files = Files(self._contents, contents := Contents(target, disk), known)

        def cleaned() -> Iterator[Frame]:
            for frame in self._frames():
                events = frame.events()
                kept: list[Event] = []
                for event in self._selection.kept_of(events):
                    if result.damage and type(event) is FileChecked:
                        continue  # It could vouch for lines that were lost.
                    clean = known.removed_from(event)
                    if clean is not event and _encode(clean) != _encode(event):
                        result.masked[str(event.__struct_config__.tag)] += 1
                    kept += files.carry(clean)
                result.events += len(kept)
                is_whole = len(kept) == len(events) and _encode(kept) == _encode(events)
                if kept or (is_whole and frame.header.sequence):
                    yield from excerpts.frames_for(frame, None if is_whole else kept)

        packs.write_packs(target.log, cleaned(), disk)
        self._note_damage(list(files.lost))
        if contents.folder.exists():
            contents.sync()
        result.files, result.withheld = len(files.copied), list(files.withheld)
        result.shared = len(files.copied & self._left_out.hashes(self._contents))
        return result
