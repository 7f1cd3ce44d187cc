"""Reading the rollouts for a training set: in a fixed order, a group or a session at a time."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import QueryError
from trajstore.export import chats
from trajstore.export.selection import Selection, of_runs, rows_of
from trajstore.projection.database import among, literal
from trajstore.query.database import sql_file
from trajstore.query.runs import Run
from trajstore.text.phrases import plural

_BATCH_ROWS = 256
_PLACE = """
    SELECT instance, session, list_filter(
        json_extract(coalesce(readable, item), '$.messages[*]'), lambda message: (message ->> 'role') = 'user'
    )[1] -> 'content'
    FROM internal.rollout_items WHERE run_id = ? AND key = ?
"""
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 ,.?!:;()*-]{1,200}")


class Sample(NamedTuple):
    """`reward` is finite or None. A step of a session has the session's reward, and `thread` tells sessions apart."""

    run: str
    uid: str
    thread: str
    reward: float | None
    messages: list[chats.Message]
    tools: list[Any] | None
    item: dict[str, Any]
    state: str


class Samples:
    """The rollouts of `runs`, or those of them that a query selects. `left_out` counts rollouts by their reason."""

    def __init__(self, engine: Engine, runs: Sequence[Run], query: str | None, group_size: int | None) -> None:
        self._engine, self._runs, self._group_size = engine, of_runs(runs), group_size
        self.count = 0
        self.left_out: Counter[str] = Counter()
        self._unknown_uids = self._unreadable_tools = 0
        self._chosen = "true" if query is None else self._selected(query)

    def _selected(self, query: str) -> str:
        """The condition for the query's rollouts. It runs once, so that it may draw a random sample."""
        selection = Selection(self._engine, query)
        places = {name.lower(): place for place, name in reversed(list(enumerate(selection.columns, 1)))}
        if "uid" not in places:
            raise QueryError("the query must select the column uid, as in 'select uid from rollouts where reward > 0'")
        columns = [name for name in ("uid", "run_id", "run") if name in places]
        wanted = set(rows_of(selection.batches([f"#{places[name]}::VARCHAR AS {name}" for name in columns])))
        found: dict[tuple[str, ...], str] = {}
        stored = f"SELECT run_id, {', '.join(columns)} FROM internal.rollout_items WHERE {self._runs} ORDER BY ALL"
        for row in self._engine.sql(stored):
            if row[1:] in wanted and found.setdefault(row[1:], row[0]) != row[0]:
                raise QueryError(f"the uid {row[1]!r} is in several runs; select run_id as well, or name a RUN")
        self._unknown_uids = len(wanted) - len(found)
        return f"run_id || uid IN {among([run_id + row[0] for row, run_id in found.items()])}"

    def notes(self) -> list[str]:
        notes = []
        if self._unknown_uids:
            notes.append(f"the query selected {plural(self._unknown_uids, 'uid')} of no rollout in the chosen runs")
        if self._unreadable_tools:
            count = plural(self._unreadable_tools, "rollout")
            notes.append(f"the tools of {count} are no list of objects, and were not written")
        return notes

    def may_span_epochs(self, group: list[Sample]) -> bool:
        """Whether the group may mix answers from several epochs, because it is from a file that slime wrote.

        Such items are recognised by their `rollout_index`. That is always 1, so it does not tell the epochs apart.
        """
        first = group[0]
        is_slimes = first.state == "recorded" and field(first.item, "rollout_index") is not None
        return is_slimes and self._group_size is None and field(first.item, "epoch", "step", "weight_version") is None

    def by_group(self) -> Iterator[list[Sample]]:
        return self._units("group")

    def by_session(self) -> Iterator[list[Sample]]:
        """The steps of each session. A rollout that belongs to no session is a list of one."""
        return self._units("thread")

    def _units(self, unit: str) -> Iterator[list[Sample]]:
        query = sql_file("samples", __file__).format(
            runs=self._runs, chosen=self._chosen, unit=unit, group_size=self._group_size or "NULL"
        )
        rows = rows_of(self._engine.batches(query, _BATCH_ROWS))
        for _, members in itertools.groupby(rows, key=lambda row: row[0]):
            if samples := [sample for row in members if (sample := self._sample(row))]:
                yield samples

    def _sample(self, row: tuple[Any, ...]) -> Sample | None:
        _, thread, run, uid, reward, state, left_out, text = row
        self.count += 1
        item = {} if left_out else values.from_json(text)
        if (messages := chats.cleaned(item.get("messages"))) is None:
            self.left_out[left_out or "without messages that all have a role"] += 1
            return None
        reward = reward if reward is not None and math.isfinite(reward) else None
        return Sample(run, uid, thread, reward, messages, self._tools(item), item, state)

    def _tools(self, item: dict[str, Any]) -> list[Any] | None:
        tools = field(item, "tools")
        if type(tools) is str:
            with suppress(msgspec.DecodeError, RecursionError):
                tools = msgspec.json.decode(tools)
        if tools and not (type(tools) is list and all(type(tool) is dict for tool in tools)):
            self._unreadable_tools += 1
            return None
        return tools or None


def field(item: dict[str, Any], *names: str) -> Any:
    """The first of these fields that the item has, in `extra_info` or beside it."""
    places = [place for place in (item, item.get("extra_info")) if type(place) is dict]
    return next((place[name] for name in names for place in places if place.get(name) is not None), None)


def group_query(engine: Engine, run_id: str, key: str) -> str:
    """The query for the rollouts that an export compares with this one. It reads only likely members."""
    ((instance, session, opening),) = engine.rows(_PLACE, [run_id, key])
    near = "instance IS NULL" if instance is None else f"instance = {literal(instance)}"
    if instance is None and session is None and type(words := values.from_json(opening or "null")) is str:
        plain = max(_NEVER_ESCAPED.findall(words), key=len, default="")
        near += f" AND (session IS NOT NULL OR contains(coalesce(readable, item), {literal(plain)}))"
    in_run = f"run_id = {literal(run_id)}"
    # Sessions are read differently in a run where any rollout completes one, so one such rollout is read too.
    ((completing,),) = engine.rows(f"SELECT min(key) FROM internal.rollout_items WHERE {in_run} AND completes")
    near = near if completing is None else f"({near} OR key = {literal(completing)})"
    chosen = f"outcome.cohort = (SELECT outcome.cohort FROM judged WHERE key = {literal(key)})"
    return sql_file("samples", __file__).format(
        runs=f"{in_run} AND {near}", chosen=chosen, unit="group", group_size="NULL"
    )
