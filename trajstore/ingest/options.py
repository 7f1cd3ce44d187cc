"""What the user asks for. `ingest`, `watch` and `Store.ingest` all make one `Request`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from trajstore.errors import InvalidValueError
from trajstore.record.roles import Roles
from trajstore.text.encodings import checked_name


class Options(NamedTuple):
    """Which columns of a table mean what, and which rewards are best.

    `revision` counts the changes of a file's columns, so that going back to an earlier choice is a change too.
    """

    reward: str | None = None
    step: str | None = None
    params: tuple[str, ...] = ()
    direction: str | None = None
    revision: int = 0

    @classmethod
    def given(
        cls, reward: str | None, step: str | None, params: Iterable[str] | None, direction: str | None
    ) -> Options:
        if direction not in (None, "maximize", "minimize"):
            raise InvalidValueError(f"direction: expected 'maximize' or 'minimize', found {direction!r}")
        return cls(reward, step, tuple(sorted({params} if isinstance(params, str) else set(params or ()))), direction)

    def over(self, stored: Options) -> Options:
        """These options, with the stored ones for whatever they leave open. A direction goes with its reward."""
        columns = (self.reward or stored.reward, self.step or stored.step, self.params or stored.params)
        direction = self.direction or (stored.direction if stored.reward in (None, columns[0]) else None)
        return Options(*columns, direction, stored.revision + (columns != stored[:3]))

    def to_json(self) -> str:
        """The form that the log stores and that row chains hash. It must never change, so a new option stays out."""
        return msgspec.json.encode([self.reward, self.step, self.params, self.direction, self.revision]).decode()

    @classmethod
    def from_json(cls, text: str | None) -> Options:
        return msgspec.json.decode(text, type=cls) if text else cls()


NO_OPTIONS = Options()


@dataclass
class Request:
    """The flags of `trajstore ingest`. `storages` are Optuna URLs, and `shard` is an index and a count."""

    paths: Sequence[Path] = ()
    storages: Sequence[str] = ()
    options: Options = NO_OPTIONS
    encoding: str | None = None
    config: Path | None = None
    system: str | None = None
    labels: str = ""
    relabel: bool = False
    roles: Roles | None = None
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        self.encoding = None if self.encoding is None else checked_name(self.encoding)
