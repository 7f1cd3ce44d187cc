"""Excerpts: frames that hold a part of another frame's events, or hold them without their credentials.

An excerpt cannot have its original's id, or a store that has it would never take the rest. It has the original's number
and the first bytes of its writer id, which together are its origin. Every event, env step and logged value has a
subject, and an excerpt holds all or nothing of each subject. So `merge` can tell exactly what a store lacks of an
origin, and no store has anything twice.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from trajstore import events
from trajstore.events import Event, StepsRecorded, ValuesLogged
from trajstore.log import frames
from trajstore.log.frames import Frame
from trajstore.log.position import Position

EXCERPT = 4  # A flag in a frame's header. Only `merge` looks at it.
_SHARED_BYTES = 10

Subject = tuple[Any, ...]  # A kind of thing, followed by its key.

# For each event, the kind of its subject and the fields with the key. Steps and logged values have a subject each.
SUBJECTS: dict[type, tuple[str, ...]] = {
    events.LinesRead: ("run", "run_id"),
    events.FileChecked: ("check", "source"),
    events.SourceDescribed: ("source", "source"),
    events.RowAnnotated: ("source", "source"),
    events.RunConfigured: ("run", "run_id"),
    events.RunTagged: ("run", "run_id"),
    events.RunOpened: ("run", "run_id"),
    events.WriterSeen: ("writer", "writer"),
    events.TrialRecorded: ("run", "run_id"),
    events.TrialCompleted: ("trial", "trial"),
    events.ComponentRegistered: ("component", "component_id"),
    events.RunDeclared: ("run", "run_id"),
    events.Retracted: ("retraction", "run_id", "trial"),
    events.ItemRetracted: ("run", "run_id"),
    events.ArtifactSaved: ("file", "run_id", "time_ns"),
    events.RolesDeclared: ("roles", "roles_id"),
    events.EpisodeStarted: ("episode", "episode"),
    events.StepsRecorded: ("episode", "episode"),
    events.ValuesLogged: ("run", "run_id"),
    events.RolloutWritten: ("run", "run_id"),
    events.GroupMoved: ("run", "run_id"),
    events.BatchMarked: ("run", "run_id"),
    events.BufferStarted: ("run", "run_id"),
}


def subject_of(event: Event, member: object = None) -> Subject:
    kind, *fields = SUBJECTS[type(event)]
    return kind, *[getattr(event if member is None else member, name) for name in fields]


def subjects_in(given: Sequence[Event]) -> frozenset[Subject]:
    return frozenset(
        subject_of(event, member)
        for event in given
        for member in (event.decode() if isinstance(event, StepsRecorded | ValuesLogged) else [None])
    )


def only(given: Sequence[Event], wanted: Callable[[Subject], bool]) -> list[Event]:
    """The events, steps and logged values whose subjects are wanted. An event that is wanted whole stays the same."""
    kept: list[Event] = []
    for event in given:
        if isinstance(event, StepsRecorded | ValuesLogged):
            members = event.decode()
            chosen = [member for member in members if wanted(subject_of(event, member))]
            if chosen:
                kept.append(event if len(chosen) == len(members) else _part_of(event, chosen))
        elif wanted(subject_of(event)):
            kept.append(event)
    return kept


def _part_of(event: StepsRecorded | ValuesLogged, members: Sequence[object]) -> Event:
    """A part needs a batch id of its own. It is not random, because a batch that was retried is in the log twice."""
    subjects = sorted({subject_of(event, member) for member in members})
    batch = int.from_bytes(blake2b(repr((event.batch, subjects)).encode(), digest_size=8).digest(), signed=True)
    return replace(_with_members(event, members), batch=batch)


def _with_members(event: StepsRecorded | ValuesLogged, members: Sequence[object]) -> StepsRecorded | ValuesLogged:
    data = msgspec.msgpack.encode(members)
    if isinstance(event, StepsRecorded):
        return replace(event, steps=zlib.compress(data, 1), size=len(data), count=len(members))
    return replace(event, calls=zlib.compress(data, 1), size=len(data))


class Excerpts:
    """Makes the frames of a log that gets only a part of other logs. No writer's numbers have a gap in it."""

    def __init__(self) -> None:
        self.written = Position()
        self._next: dict[bytes, tuple[bytes, int]] = {}  # By the shared bytes: the writer in use, and its next number.

    def frames_for(self, frame: Frame, kept: Sequence[Event] | None) -> Iterator[Frame]:
        """The frames that hold `kept`. None stands for all of the frame, which then keeps its id if it can."""
        writer, number = frame.header.writer, frame.header.sequence
        if kept is None and (number == 0 or self.written.has_frame(writer, number - 1)):
            self.written.add_frame(writer, number)
            yield frame
        elif kept := frame.events() if kept is None else kept:
            shared = writer[:_SHARED_BYTES]
            writer, following = self._next.get(shared, (b"", 0))
            if not writer or following > number:  # Packs can have a writer's frames in any order.
                writer, following = shared + os.urandom(16 - _SHARED_BYTES), 0
            self._next[shared] = writer, number + 1
            for skipped in range(following, number):
                yield _excerpt([], writer, skipped, 0)
            address = f"{writer.hex()}:{number}"
            kept = [replace(event, address=address) if isinstance(event, StepsRecorded) else event for event in kept]
            yield _excerpt(kept, writer, number, frame.header.flags & frames.ZSTD)


def _excerpt(kept: Sequence[Event], writer: bytes, number: int, flags: int) -> Frame:
    data = frames.encode(kept, writer, number, flags | EXCERPT)
    header = frames.parse_header(data)
    assert header is not None
    return Frame(header, data[frames.HEADER_SIZE :], "", 0)


class Holdings:
    """What one log holds, whole or in part, and what it therefore lacks of other logs' frames."""

    def __init__(self) -> None:
        self._excerpts = Excerpts()
        self._whole = Position()  # By origin.
        self._parts: dict[bytes, dict[int, frozenset[Subject]]] = {}  # By the shared bytes, and then by number.
        self._sets: dict[frozenset[Subject], frozenset[Subject]] = {}  # Most frames have the same few subjects.

    def note(self, frame: Frame) -> None:
        shared, number = frame.header.writer[:_SHARED_BYTES], frame.header.sequence
        self._excerpts.written.add_frame(frame.header.writer, number)
        if not frame.header.flags & EXCERPT:
            self._whole.add_frame(shared, number)
        elif subjects := subjects_in(frame.events()):
            parts = self._parts.setdefault(shared, {})
            subjects |= parts.get(number, frozenset())
            parts[number] = self._sets.setdefault(subjects, subjects)

    def take(self, frame: Frame) -> Iterator[Frame]:
        """The frames to add for one of another log. They count as held from now on."""
        writer, number = frame.header.writer, frame.header.sequence
        shared = writer[:_SHARED_BYTES]
        is_excerpt = frame.header.flags & EXCERPT
        if self._excerpts.written.has_frame(writer, number) or (is_excerpt and self._whole.has_frame(shared, number)):
            return
        if is_excerpt or shared in self._parts:
            held = self._parts.get(shared, {}).get(number)
            lacking = only(frame.events(), lambda subject: subject not in held) if held else None
            added = self._excerpts.frames_for(frame, lacking)
        else:
            added = iter([frame])
        for new in added:
            self.note(new)
            yield new
