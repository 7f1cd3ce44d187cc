"""Whole episodes and batches of transitions, for the rows of a query."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from trajstore import values
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.query.database import Database, sql_file
from trajstore.query.readback import transitions
from trajstore.query.readback.arrays import stack_packed, to_arrow
from trajstore.query.readback.exact import Call, ExactValues, Field
from trajstore.query.readback.transitions import Transition

if TYPE_CHECKING:
    from trajstore.query.result import Result
    from trajstore.query.session import Parameters

_Row = tuple[str, Transition, ExactValues]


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
        packed[0] = _part(packed[0], self._first, self.agent)
        return packed


def read_episodes(database: Database, query: str, parameters: Parameters | None = None) -> Iterator[EpisodeArrays]:
    ids = _ids(database.sql(query, parameters))
    return (part for episode in _episodes(database, ids) for part in _parts(episode))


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
    result = database.sql(query, parameters)
    # The view `episodes` also has a `position` column, so a query selects single steps only if it has exactly these two
    # columns.
    if sorted(result.columns) == ["episode_id", "position"]:
        at = result.columns.index("episode_id")
        steps = [(str(row[at]), row[1 - at]) for row in result]
        return _batches(_episodes(database, [step[0] for step in steps]), steps, batch_size, arrow)
    if "position" in result.columns:
        raise InvalidValueError("select only episode_id and position for single steps, or no position for episodes")
    return _batches(_episodes(database, _ids(result)), None, batch_size, arrow)


def _ids(result: Result) -> list[str]:
    if "episode_id" not in result.columns:
        raise InvalidValueError(f"the query must select episode_id, and has only {', '.join(result.columns)}")
    at = result.columns.index("episode_id")
    return list(dict.fromkeys(str(row[at]) for row in result))


def _episodes(database: Database, ids: Sequence[str]) -> Iterator[EpisodeArrays]:
    """Each episode once, in the order of `ids`, with all its agents' transitions."""
    unique = dict.fromkeys(ids)
    chosen = {"ids": ",".join(unique)}
    starts = {row[0]: row[1:] for row in database.sql(sql_file("starts", __file__), chosen)}
    if unknown := unique.keys() - starts.keys():
        raise NotFoundError(f"no episode has the id {min(unknown)!r}")
    groups = groupby(map(Call._make, database.sql(sql_file("calls", __file__), chosen)), attrgetter("episode"))
    exact = ExactValues(database)  # Created after the query for the calls, so that it knows all their batches.
    group = next(groups, None)
    for episode_id in unique:
        key, run, seed, text = starts[episode_id]
        calls = []
        if group is not None and group[0] == key:
            calls, group = list(group[1]), next(groups, None)
        transitions.check_whole(episode_id, calls)
        metadata = values.from_json(text or "{}")
        steps = transitions.per_agent(calls) if metadata.get("per_agent") is True else transitions.shared(calls)
        first = calls[0] if calls and calls[0].position < 0 else None
        yield EpisodeArrays(
            episode_id, run, None, seed, any(call.ends for call in calls), metadata, first, steps, exact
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


def _batches(
    episodes: Iterator[EpisodeArrays], steps: list[tuple[str, int]] | None, size: int, arrow: bool
) -> Iterator[Any]:
    rows: Iterator[_Row] = ((each.episode_id, item, each._exact) for each in episodes for item in each._transitions)
    if steps is not None:
        wanted = set(steps)
        found = {key: row for row in rows if (key := (row[0], row[1].call.position)) in wanted}
        rows = (found[key] for key in steps if key in found)
    while chunk := list(islice(rows, size)):
        batch = _batch(chunk)
        if arrow:
            import pyarrow as pa

            yield pa.record_batch({name: to_arrow(column) for name, column in batch.items()})
        else:
            yield batch


def _batch(rows: list[_Row]) -> dict[str, Any]:
    items, exact = [row[1] for row in rows], rows[0][2]
    seen = exact.packed([item.before for item in items] + [item.after for item in items], "observation")
    before = [
        _part(data, item.before, item.call.agent) if item.own else data for item, data in zip(items, seen, strict=False)
    ]
    return {
        "episode_id": np.array([row[0] for row in rows], dtype=object),
        "position": _column(items, "call.position", np.int64),
        "agent": _column(items, "call.agent", object),
        "observation": stack_packed(before),
        "action": stack_packed(exact.packed([item.call for item in items], "action")),
        "reward": _column(items, "reward", np.float64),
        "next_observation": stack_packed(seen[len(items) :]),
        "terminated": _column(items, "terminated", np.bool_),
        "truncated": _column(items, "truncated", np.bool_),
    }


def _column(items: list[Transition], name: str, dtype: type) -> Any:
    return np.fromiter(map(attrgetter(name), items), dtype, len(items))


def _part(packed: bytes, call: Call | None, agent: str | None) -> bytes:
    """If `packed` is an episode's first observation or info, keyed by agent, return this agent's entry."""
    if agent is None or call is None or call.position >= 0:
        return packed
    by_agent = values.unpack(packed)
    return values.pack(by_agent.get(agent)) if isinstance(by_agent, dict) else packed
