"""What the user says about a file that does not describe itself: which columns mean what, and which way is better."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from trajstore.errors import InvalidValueError


class Options(NamedTuple):
    """`revision` counts the changes of a file's columns, so that going back to an earlier choice is a change too."""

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
        """These options, with the stored ones for whatever they leave open."""
        columns = (self.reward or stored.reward, self.step or stored.step, self.params or stored.params)
        return Options(*columns, self.direction or stored.direction, stored.revision + (columns != stored[:3]))

    def to_json(self) -> str:
        """The form that the log stores and that row chains hash. It must never change, so a new option stays out."""
        return msgspec.json.encode([self.reward, self.step, self.params, self.direction, self.revision]).decode()

    @classmethod
    def from_json(cls, text: str | None) -> Options:
        return msgspec.json.decode(text, type=cls) if text else cls()


NO_OPTIONS = Options()
