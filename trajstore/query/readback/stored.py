"""Streaming the calls of chosen episodes from the tables, so that a long episode need not fit in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from trajstore import values
from trajstore.errors import NotFoundError
from trajstore.query.database import Database, sql_file
from trajstore.query.readback import transitions
from trajstore.query.readback.exact import Call, ExactValues
from trajstore.query.readback.transitions import Transition


class StoredEpisode(NamedTuple):
    """`calls` can be read once, and only until the next episode is taken."""

    episode_id: str
    run: str
    seed: int | None
    metadata: dict[str, Any]
    calls: Iterator[Call]
    exact: ExactValues

    def transitions(self) -> Iterator[Transition]:
        per_agent = self.metadata.get("per_agent") is True
        return transitions.per_agent(self.calls) if per_agent else transitions.shared(self.calls)


def stored_episodes(database: Database, ids: Sequence[str], *, as_recorded: bool = False) -> Iterator[StoredEpisode]:
    """The episodes in the order of `ids`, or else by run and position. Each id must be given once."""
    starts = {row[0]: row[1:] for row in database.sql(sql_file("starts", __file__), {"ids": ",".join(ids)})}
    if unknown := set(ids) - starts.keys():
        raise NotFoundError(f"no episode has the id {min(unknown)!r}")
    ids = list(starts) if as_recorded else ids
    rows = database.sql(sql_file("calls", __file__), {"ids": ",".join(ids)})
    groups = groupby(map(Call._make, rows), attrgetter("episode"))
    exact = ExactValues(database)  # Created after the query for the calls, so that it knows all their batches.
    group = next(groups, None)
    for episode_id in ids:
        key, run, seed, text = starts[episode_id]
        calls = group[1] if group is not None and group[0] == key else None
        whole = transitions.without_gaps(episode_id, calls or ())
        yield StoredEpisode(episode_id, run, seed, values.from_json(text or "{}"), whole, exact)
        if calls is not None:
            group = next(groups, None)
