"""The one form in which every format whose records are env steps hands them to SQL (internal.step_lines)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from trajstore import identity, values
from trajstore.errors import InvalidValueError
from trajstore.events import Rows
from trajstore.ingest.formats.shared.trial_rows import wrong
from trajstore.text.lines import printable


class Record(NamedTuple):
    """A row of the table `lines`, as plain values. The views of its kind say what `extra` holds."""

    step: int | None = None
    reward: float | None = None
    action: Any = None
    observation: Any = None
    extra: dict[str, Any] | None = None


class Call(msgspec.Struct, kw_only=True, omit_defaults=True):
    """`reward` is raw, and `credited` is the file's own credit. In a log, `call` going back starts a new episode."""

    step: int
    action: Any = None
    observation: Any = None
    reward: float | None = None
    credited: float | None = None
    agent: str | None = None
    call: int | None = None
    terminated: bool = False
    truncated: bool = False
    ends: bool = False
    rejection: str | None = None
    info: Any = None

    def record(self, **more: Any) -> Record:
        extra = {name: getattr(self, name) for name in self.__struct_fields__[4:]} | more
        kept = {name: value for name, value in extra.items() if value is not None and value is not False}
        return Record(self.step, self.reward, self.action, self.observation, kept)


def episode_records(key: Any, calls: Sequence[Call], **start: Any) -> list[Record]:
    """The records of a document that holds one episode, whose `start` may have `seed`, `roles` and `metadata`.

    Each record's trail hashes `key` and the calls up to it. A document whose last trail is in a longer one is an
    earlier snapshot of the same episode, and SQL leaves it out.
    """
    trail = identity.digest(key)
    records = [Call(step=0).record(start=True, trail=trail.hex(), **start)]
    for call in calls:
        trail = identity.digest([trail, call.step, call.agent, call.action, call.reward, call.credited])
        records.append(call.record(trail=trail.hex()))
    return records


def build_rows(lines: list[bytes], read: Callable[[bytes], Record]) -> Rows:
    """A line that `read` refuses is a bad line."""
    records: list[Record] = []
    bad = {}
    for index, line in enumerate(lines):
        try:
            records.append(read(line))
        except InvalidValueError as error:
            records.append(Record())
            bad[index] = (str(error), printable(line))
    write = values.JsonWriter().write

    def column(name: str) -> bytes:
        parts = (getattr(record, name) for record in records)
        return b"".join(b"\n" if part is None else write(part) + b"\n" for part in parts)

    return Rows(
        step=[record.step for record in records],
        reward=[record.reward for record in records],
        action=column("action"),
        observation=column("observation"),
        extra=column("extra"),
        bad=bad,
    )


def flag(value: Any, field: str) -> bool:
    if value not in (None, True, False):
        raise wrong(field, "true or false", value)
    return bool(value)
