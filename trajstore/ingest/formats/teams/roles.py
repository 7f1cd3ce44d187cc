"""Applying `--roles` to the runs that were read from step logs and dumps. An ATIF trajectory has no roles."""

from __future__ import annotations

import time
from collections.abc import Collection

from trajstore.events import Event, RolesDeclared, RunConfigured
from trajstore.ingest.resume.stored import Query
from trajstore.ingest.summary import Notice
from trajstore.log import clock
from trajstore.record.roles import Roles

_RUNS = """
    SELECT run_id, list(DISTINCT source), any_value(c.roles_id), any_value(c.time_ns)
    FROM internal.reads LEFT JOIN internal.run_configs c USING (run_id)
    WHERE kind = 'steps' AND format <> 'atif'
    GROUP BY run_id
"""
_UNLISTED = """
    SELECT any_value(run), count(*), min(agent)
    FROM internal.all_steps JOIN internal.run_names USING (run_id)
    WHERE NOT allowed AND rejection IS NULL AND position >= 0 AND run_id IN (SELECT unnest(string_split(?, ' ')))
    GROUP BY run_id ORDER BY 1
"""


def assign(query: Query, roles: Roles, sources: Collection[int] | None) -> tuple[list[Event], list[str]]:
    """The events, and the runs that they change: those of the given sources, or with None all."""
    changed = {
        run_id: clock.after(stored_at)
        for run_id, members, roles_id, stored_at in query(_RUNS, [])
        if roles_id != roles.id and (sources is None or any(member in sources for member in members))
    }
    declared = [RolesDeclared(time_ns=time.time_ns(), roles_id=roles.id, spec=roles.spec)] if changed else []
    given = [RunConfigured(time_ns=now, run_id=run_id, roles_id=roles.id) for run_id, now in changed.items()]
    return [*declared, *given], list(changed)


def misfits(query: Query, run_ids: Collection[str]) -> list[Notice]:
    """A warning for each run with accepted calls that its table does not list: it is probably the wrong table."""
    return [
        Notice(run, f"the roles table does not allow {count:,} of the accepted calls (some by {role}); they earn 0")
        for run, count, role in (query(_UNLISTED, [" ".join(run_ids)]) if run_ids else [])
    ]
