"""Finding runs by the name, id or pattern that a user gives."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from trajstore.errors import NotFoundError
from trajstore.log.presence import is_known_dead
from trajstore.query.database import Database, sql_file

_LISTED = 20

# The fields of params and results are those of the whole store, so they are left out of what is printed of one run.
UNTYPED_TRIALS = "SELECT * EXCLUDE (params, results) FROM trials"


class Run(NamedTuple):
    run_id: str
    run: str
    scope: str
    source: str | None


def all_runs(database: Database) -> list[Run]:
    return [Run(*row) for row in database.rows("SELECT run_id, run, scope, source FROM runs ORDER BY run, run_id")]


def list_runs(database: Database) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns and rows of `trajstore runs`. Unlike SQL, this sees at once that a writer on this host is dead."""
    result = database.sql(sql_file("run_list"))
    runs = [dict(zip(result.columns, row, strict=True)) for row in result]
    columns = list(result.columns)
    if any(run["kind"] == "episodes" for run in runs):
        totals = {row.pop("run_id"): row for row in database.records(sql_file("run_episodes"))}
        runs = [run | {"episodes": 0, "steps": 0} | totals.get(run["run_id"], {}) for run in runs]
        columns.insert(columns.index("best_reward"), "episodes")
        columns.insert(columns.index("best_reward"), "steps")
    if any(run["state"] == "running" for run in runs):
        states: dict[str, str] = {}
        for run_id, state, pid, process in database.rows(
            "SELECT run_id, state, pid, process FROM internal.run_writers ORDER BY opened_at"
        ):
            if states.get(run_id) != "running":
                states[run_id] = "presumed dead" if state == "running" and is_known_dead(pid, process) else state
        runs = [run | {"state": states.get(run["run_id"])} for run in runs]
    return columns, runs


def find_run(database: Database, name: str, *, exact: bool = False) -> Run:
    """The one run that `name` stands for."""
    runs = {run.run_id: run for run in all_runs(database)}
    matches = [runs[key] for key in matching_ids({key: run.run for key, run in runs.items()}, name, exact=exact)]
    if len(matches) > 1:
        listed = "".join(f"\n  {run.run_id}  {run.run}  {run.source or ''}" for run in matches[:_LISTED])
        more = f"\n  and {len(matches) - _LISTED} more" if len(matches) > _LISTED else ""
        raise NotFoundError(f"{name!r} matches {len(matches)} runs; give one of these ids:{listed}{more}")
    return matches[0]


def select_runs(database: Database, patterns: Sequence[str]) -> list[Run]:
    """The runs that match any of the patterns, each once. With no patterns, all runs."""
    runs = all_runs(database)
    names = {run.run_id: run.run for run in runs}
    chosen = {run_id for pattern in patterns for run_id in matching_ids(names, pattern)}
    return [run for run in runs if run.run_id in chosen or not patterns]


def matching_ids(names: Mapping[str, str], pattern: str, *, exact: bool = False) -> list[str]:
    """The ids of the runs that a command's RUN argument matches. `names` maps run ids to names.

    The first rule that matches any run decides: an exact id, then an exact name. Unless `exact` is set, these follow: a
    folder within a name, a prefix of a name or an id, and a glob. Raises NotFoundError if no run matches.
    """
    folder = f"/{pattern.strip('/')}/"
    tests: list[Callable[[str, str], bool]] = [lambda run_id, _: run_id == pattern, lambda _, name: name == pattern]
    if pattern and not exact:
        tests += [
            lambda _, name: folder in f"/{name}/",
            lambda run_id, name: name.startswith(pattern) or (len(pattern) >= 6 and run_id.startswith(pattern)),
            lambda _, name: fnmatchcase(name, pattern),
        ]
    for test in tests:
        if found := [run_id for run_id, name in names.items() if test(run_id, name)]:
            return found
    parts = [] if exact else [part for name in names.values() for part in name.split("/")]
    raise NotFoundError(
        f"no run is named {pattern!r}{suggestion(pattern, [*names.values(), *parts], 'trajstore runs')}"
    )


def suggestion(name: str, known: Iterable[str], command: str | None = None) -> str:
    """The end of a message about an unknown name: it suggests similar names, or else the `command` that lists them."""
    known = list(dict.fromkeys(known))
    near = [other for other in known if name.lower() in other.lower()][:3]
    if near := near or difflib.get_close_matches(name, known, 3, 0.5):
        return f"; did you mean {' or '.join(map(repr, near))}?"
    return f"; `{command}` lists them" if command else ""
