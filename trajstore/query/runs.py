"""Finding runs by what people type."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from trajstore.errors import NotFoundError
from trajstore.log.presence import is_known_dead
from trajstore.query.engine import Engine, sql_file

_LISTED = 20


class Run(NamedTuple):
    run_id: str
    run: str
    scope: str
    source: str | None


def all_runs(engine: Engine) -> list[Run]:
    return [Run(*row) for row in engine.rows("SELECT run_id, run, scope, source FROM runs ORDER BY run, run_id")]


def list_runs(engine: Engine) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns and rows of `trajstore runs`. Unlike SQL, this sees at once that a writer on this host is dead."""
    result = engine.sql(sql_file("run_list"))
    runs = [dict(zip(result.columns, row, strict=True)) for row in result]
    columns = list(result.columns)
    if any(run["kind"] == "episodes" for run in runs):
        totals = {row.pop("run_id"): row for row in engine.records(sql_file("run_episodes"))}
        runs = [run | {"episodes": 0, "steps": 0} | totals.get(run["run_id"], {}) for run in runs]
        columns.insert(columns.index("best_reward"), "episodes")
        columns.insert(columns.index("best_reward"), "steps")
    if any(run["state"] == "running" for run in runs):
        states: dict[str, str] = {}
        for run_id, state, pid, process in engine.rows(
            "SELECT run_id, state, pid, process FROM internal.run_writers ORDER BY opened_at"
        ):
            if states.get(run_id) != "running":
                states[run_id] = "presumed dead" if state == "running" and is_known_dead(pid, process) else state
        runs = [run | {"state": states.get(run["run_id"])} for run in runs]
    return columns, runs


def find_run(engine: Engine, name: str, *, exact: bool = False) -> Run:
    """The one run with this id or name. Unless `exact`, a part of the name or the start of the id will do."""
    runs = all_runs(engine)
    matches = _matching(runs, name, exact=exact)
    if len(matches) > 1:
        listed = "".join(f"\n  {run.run_id}  {run.run}  {run.source or ''}" for run in matches[:_LISTED])
        more = f"\n  and {len(matches) - _LISTED} more" if len(matches) > _LISTED else ""
        raise NotFoundError(f"{name!r} matches {len(matches)} runs; give one of these ids:{listed}{more}")
    if not matches:
        raise NotFoundError(f"no run is named {name!r}{suggestion(name, [run.run for run in runs], 'trajstore runs')}")
    return matches[0]


def select_runs(engine: Engine, names: Sequence[str]) -> list[Run]:
    """Each run that any of the names, parts of names, ids or globs stands for, once. No names stand for all runs."""
    runs = all_runs(engine)
    chosen: set[Run] = set()
    for name in names:
        matches = _matching(runs, name, exact=False) or [run for run in runs if fnmatchcase(run.run, name)]
        if not matches:
            hint = suggestion(name, [run.run for run in runs], "trajstore runs")
            raise NotFoundError(f"no run is named {name!r}{hint}")
        chosen.update(matches)
    return [run for run in runs if run in chosen or not names]


def _matching(runs: list[Run], name: str, *, exact: bool) -> list[Run]:
    matches = [run for run in runs if run.run_id == name] or [run for run in runs if run.run == name]
    if not matches and not exact and name:
        matches = [run for run in runs if f"/{name.strip('/')}/" in f"/{run.run}/"] or [
            run for run in runs if run.run.startswith(name) or (len(name) >= 6 and run.run_id.startswith(name))
        ]
    return matches


def suggestion(name: str, known: list[str], command: str) -> str:
    """The end of a message about an unknown name."""
    known = list(dict.fromkeys(known))
    near = [other for other in known if name.lower() in other.lower()][:3] or difflib.get_close_matches(
        name, known, 3, 0.5
    )
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else f"; `{command}` lists them"
