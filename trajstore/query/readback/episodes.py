"""Whole episodes and batches of transitions, for the rows of a query."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from trajstore import values
from trajstore.errors import InvalidValueError
from trajstore.query.database import Database
from trajstore.query.readback import batches, selection
from trajstore.query.readback.arrays import stack_packed
from trajstore.query.readback.exact import Call, ExactValues, Field
from trajstore.query.readback.shards import Shard
from trajstore.query.readback.shuffling import checked_seed, shuffled
from trajstore.query.readback.stored import StoredEpisode, stored_episodes
from trajstore.query.readback.transitions import Transition

if TYPE_CHECKING:
    from trajstore.query.session import Parameters

_COPIED_AT_ONCE = 256  # How many transitions go from the log to a shuffle's file at a time.


@dataclass(eq=False)
class EpisodeArrays:
    """An episode with n actions and n + 1 observations. Values are read from the log when first used.

    `agent` is None unless each agent has observations of its own. In that case the object holds only that agent's
    part of the episode.
    """

    episode_id: str
    run: str
    agent: str | None
    seed: int | None
    finished: bool
    metadata: dict[str, Any] = field(repr=False)
    _first: Call | None = field(repr=False)
    _transitions: list[Transition] = field(repr=False)
    _exact: ExactValues = field(repr=False)

    def __len__(self) -> int:
        return len(self._transitions)

    @cached_property
    def observations(self) -> Any:
        return stack_packed(self._states("observation"))

    @cached_property
    def infos(self) -> list[Any]:
        """The info that came with each observation."""
        return [{} if info is None else info for info in map(values.unpack, self._states("info"))]

    @cached_property
    def actions(self) -> Any:
        return stack_packed(self._exact.packed([item.call for item in self._transitions], "action"))

    @cached_property
    def rewards(self) -> Any:
        """The credited reward of each action, as in the view `steps`; NaN where there is none."""
        return _column(self._transitions, "reward", np.float64)

    @cached_property
    def terminations(self) -> Any:
        return _column(self._transitions, "terminated", np.bool_)

    @cached_property
    def truncations(self) -> Any:
        return _column(self._transitions, "truncated", np.bool_)

    @cached_property
    def agents(self) -> Any:
        """The agent that took each action."""
        return _column(self._transitions, "call.agent", object)

    def _states(self, name: Field) -> list[bytes]:
        packed = self._exact.packed([self._first, *(item.after for item in self._transitions)], name)
        packed[0] = batches.agents_part(packed[0], self._first, self.agent)
        return packed


def read_episodes(database: Database, query: str, parameters: Parameters | None = None) -> Iterator[EpisodeArrays]:
    return episodes_with_ids(database, selection.episode_ids(database, database.sql(query, parameters)))


def episodes_with_ids(database: Database, ids: list[str]) -> Iterator[EpisodeArrays]:
    return (part for episode in stored_episodes(database, ids) for part in _parts(_whole(episode)))


def read_transitions(
    database: Database,
    query: str,
    parameters: Parameters | None,
    batch_size: int,
    *,
    arrow: bool,
    shuffle: bool,
    seed: int,
    shard: tuple[int, int] | None,
) -> Iterator[Any]:
    if batch_size < 1:
        raise InvalidValueError(f"batch_size must be at least 1, got {batch_size}")
    part = Shard.of(shard)
    seeds = [checked_seed(seed), part.number] if shuffle else []
    result, steps = database.sql(query, parameters), None
    # The view `episodes` also has a `position` column, so a query selects single steps only if it has exactly these two
    # columns.
    if sorted(result.columns) == ["episode_id", "position"]:
        ids, steps = selection.single_steps(database, result)
    elif "position" in result.columns:
        raise InvalidValueError("select only episode_id and position for single steps, or no position for episodes")
    else:
        ids = selection.episode_ids(database, result)
    # A shuffle starts from the recorded order, because without ORDER BY the query's order can differ each time.
    rows = _rows(stored_episodes(database, ids, as_recorded=shuffle), steps, part)
    if shuffle:
        chunks = shuffled(batches.in_columns(rows, min(batch_size, _COPIED_AT_ONCE)), batch_size, seeds)
    else:
        chunks = batches.in_columns(rows if steps is None else _in_order(rows, steps), batch_size)
    return (batches.as_record_batch(chunk) if arrow else batches.as_arrays(chunk) for chunk in chunks)


def _rows(episodes: Iterator[StoredEpisode], steps: selection.Steps | None, shard: Shard) -> Iterator[batches.Row]:
    """The shard's transitions. A single step comes as often as it was selected."""
    for episode in episodes:
        episode_id, exact, holds = episode.episode_id, episode.exact, shard.holds(episode.episode_id)
        times = None if steps is None else Counter(steps.positions(episode_id))
        for item in episode.transitions():
            if shard.total == 1 or holds(item.call.position):
                if times is None:
                    yield episode_id, item, exact
                else:
                    yield from [(episode_id, item, exact)] * times[item.call.position]


def _in_order(rows: Iterator[batches.Row], steps: selection.Steps) -> Iterator[batches.Row]:
    found = {(row[0], row[1].call.position): row for row in rows}
    yield from (found[key] for key in steps if key in found)


def _whole(episode: StoredEpisode) -> EpisodeArrays:
    """The episode with all its agents' transitions."""
    calls = list(episode.calls)
    steps = list(episode._replace(calls=iter(calls)).transitions())
    first, finished = calls[0] if calls and calls[0].position < 0 else None, any(call.ends for call in calls)
    return EpisodeArrays(
        episode.episode_id, episode.run, None, episode.seed, finished, episode.metadata, first, steps, episode.exact
    )


def _parts(whole: EpisodeArrays) -> Iterator[EpisodeArrays]:
    if whole.metadata.get("per_agent") is not True:
        yield whole
        return
    by_agent: dict[str | None, list[Transition]] = {}
    for item in whole._transitions:
        by_agent.setdefault(item.call.agent, []).append(item)
    for agent, own in by_agent.items():
        yield replace(whole, agent=agent, _first=own[0].before, _transitions=own)


def _column(items: list[Transition], name: str, dtype: type) -> Any:
    return np.fromiter(map(attrgetter(name), items), dtype, len(items))
