"""What a user's query selects: whole episodes or single steps, without those that are retracted."""

from __future__ import annotations

import warnings
from array import array
from collections.abc import Iterator
from typing import TYPE_CHECKING

from trajstore.errors import InvalidValueError
from trajstore.query.database import Database
from trajstore.text.phrases import plural

if TYPE_CHECKING:
    from trajstore.query.result import Result

_RETRACTED = """
    SELECT episode_id FROM episodes WHERE retracted AND episode_id IN (SELECT unnest(string_split($ids, ',')))
"""
_USERS_CALL = 5  # The stack level of the code that called the store's method.


class Steps:
    """Single steps in the query's order. They take 16 bytes each, as a query may select millions."""

    def __init__(self, result: Result) -> None:
        at = result.columns.index("episode_id")
        self._numbers: dict[str, int] = {}
        self._episodes = array("q")
        self._positions: list[array[int]] = []
        for row in result:
            episode_id, position = str(row[at]), row[1 - at]
            number = self._numbers.setdefault(episode_id, len(self._numbers))
            if number == len(self._positions):
                self._positions.append(array("q"))
            try:
                self._positions[number].append(position if type(position) is int else _whole(position))
            except (TypeError, ValueError, OverflowError):
                raise InvalidValueError(f"position must be a whole number, got {position!r}") from None
            self._episodes.append(number)

    @property
    def episode_ids(self) -> list[str]:
        return list(self._numbers)

    def positions(self, episode_id: str) -> array[int]:
        return self._positions[self._numbers[episode_id]]

    def __iter__(self) -> Iterator[tuple[str, int]]:
        ids, positions = self.episode_ids, list(map(iter, self._positions))
        return ((ids[number], next(positions[number])) for number in self._episodes)


def _whole(number: float) -> int:
    if int(number) != number:
        raise ValueError(number)
    return int(number)


def named_episodes(result: Result) -> list[str]:
    """The ids in the result's column `episode_id`, each once."""
    if "episode_id" not in result.columns:
        raise InvalidValueError(f"the query must select episode_id, and has only {', '.join(result.columns)}")
    at = result.columns.index("episode_id")
    return list(dict.fromkeys(str(row[at]) for row in result))


def not_retracted(database: Database, ids: list[str]) -> list[str]:
    retracted = {row[0] for row in database.sql(_RETRACTED, {"ids": ",".join(ids)})}
    return [episode_id for episode_id in ids if episode_id not in retracted]


def episode_ids(database: Database, result: Result) -> list[str]:
    """The episodes to read, of those that the result names."""
    return _warning_of_retracted(database, named_episodes(result))


def single_steps(database: Database, result: Result) -> tuple[list[str], Steps]:
    """The episodes to read, and the steps that the result names. Some of those may be of episodes that are left out."""
    steps = Steps(result)
    return _warning_of_retracted(database, steps.episode_ids), steps


def _warning_of_retracted(database: Database, ids: list[str]) -> list[str]:
    kept = not_retracted(database, ids)
    if retracted := len(ids) - len(kept):
        what = plural(retracted, "retracted episode")
        warnings.warn(f"left out {what} of the {len(ids):,} that the query selects", stacklevel=_USERS_CALL)
    return kept
