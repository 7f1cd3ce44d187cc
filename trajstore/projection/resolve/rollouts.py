"""Keeping the state of each item in `rollout_writes` up to date. The items' texts are written once and never read."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trajstore import events
from trajstore.projection import slots
from trajstore.projection.database import among
from trajstore.projection.draft import Draft
from trajstore.projection.resolve.rules import ROLLOUT_RULES, Rules

_RESOLVED = ("run", "state", "batch", "reason", "moved_ns", "version")


class Rollouts:
    def __init__(self, draft: Draft, rules: Rules) -> None:
        self._draft = draft
        self._rules = rules
        self._runs: set[str] = set()
        self._keys: set[str] = set()
        self._marked: set[str] = set()

    def note(self, found: Mapping[type, list[Any]]) -> None:
        written, moved, marked = found[events.RolloutWritten], found[events.GroupMoved], found[events.BatchMarked]
        opened = [event for event in found[events.RunOpened] if event.kind not in ("sweep", "episodes", "curve")]
        self._runs |= {event.run_id for event in (*written, *moved, *marked, *opened)}
        self._keys |= {event.key for event in written} | {key for event in moved for key in event.keys.split(",")}
        self._marked |= {event.batch for event in marked}

    def finish(self) -> None:
        if not self._runs:
            return
        draft, rules, chosen = self._draft, self._rules, f"run_id IN {among(self._runs)}"
        rules.need(ROLLOUT_RULES)
        rules.load(rollout_moves=chosen, batch_marks=chosen, openings=chosen)
        rules.rows(f"""
            CREATE OR REPLACE TEMP TABLE touched AS
            SELECT unnest(string_split(keys, ',')) AS key
            FROM internal.rollout_moves WHERE batch IN {among(self._marked)}
            UNION
            SELECT key FROM {draft.everywhere("rollout_writes")}
            WHERE {chosen} AND (key IN {among(self._keys)} OR (run IS NULL AND state IS NOT NULL))
        """)
        touched = f"{chosen} AND key IN (FROM touched)"
        parts = [
            f"SELECT * EXCLUDE (rowid, item, readable), {index} AS slot, rowid AS place "
            f"FROM {draft.whole(slot, 'rollout_writes')} WHERE {touched}"
            for index, slot in enumerate(draft.of("rollouts"))
        ]
        rules.rows(f"CREATE OR REPLACE TEMP TABLE staged AS {' UNION ALL '.join(parts)}")
        rules.use("rollout_writes", "FROM staged")
        rules.rows(f"""
            CREATE OR REPLACE TEMP TABLE changed AS
            SELECT slot, place, {", ".join(f"n.{name}" for name in _RESOLVED)}
            FROM staged r LEFT JOIN internal.rollout_rules n USING (slot, place)
            WHERE {" OR ".join(f"r.{name} IS DISTINCT FROM n.{name}" for name in _RESOLVED)}
        """)
        assignments = ", ".join(f"{name} = c.{name}" for name in _RESOLVED)
        for (index,) in rules.rows("SELECT DISTINCT slot FROM changed"):
            table = f"{slots.alias(draft.writable(draft.of('rollouts')[index]))}.rollout_writes"
            rules.rows(
                f"UPDATE {table} r SET {assignments} FROM changed c WHERE c.slot = {index} AND r.rowid = c.place"
            )
