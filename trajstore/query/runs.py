"""Finding runs by the name, id or pattern that a user gives."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from trajstore.errors import NotFoundError
from trajstore.log.presence import is_known_dead
from trajstore.query.database import Database, sql_file

PREFIX = "experiment:"
_LISTED = 20

# The fields of params and results are those of the whole store, so they are left out of what is printed of one run.
UNTYPED_TRIALS = "SELECT * EXCLUDE (params, results) FROM trials"


class Run(NamedTuple):
    run_id: str
    run: str
    scope: str
    source: str | None
    experiment: str
    kind: str


class Choice(NamedTuple):
    """The runs that a pattern matches. They are `pooled` if it means whole experiments, and not runs one by one."""

    runs: list[Run]
    pooled: bool


def _all_runs(database: Database) -> list[Run]:
    return [Run(*row) for row in database.rows(f"SELECT {', '.join(Run._fields)} FROM runs ORDER BY run, run_id")]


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
    if any(run["kind"] == "rollouts" for run in runs):
        totals = {row.pop("run_id"): row for row in database.records(sql_file("run_rollouts"))}
        runs = [run | {"rollouts": 0} | totals.get(run["run_id"], {}) for run in runs]
        columns.insert(columns.index("best_reward"), "rollouts")
    if any(run["state"] == "running" for run in runs):
        states: dict[str, str] = {}
        for run_id, state, host, pid, process in database.rows(
            "SELECT run_id, state, host, pid, process FROM internal.run_writers ORDER BY opened_at"
        ):
            if states.get(run_id) != "running":
                is_dead = state == "running" and is_known_dead(pid, process, same_host_name=host == os.uname().nodename)
                states[run_id] = "presumed dead" if is_dead else state
        runs = [run | {"state": states.get(run["run_id"])} for run in runs]
    return columns, runs


def find_run(database: Database, name: str, *, exact: bool = False, tags: Sequence[str] = ()) -> Run:
    """The one run that `name` stands for, among those with these tags."""
    return only_run(select_runs(database, [name], tags, exact=exact), name)


def only_run(matches: Sequence[Run], name: str) -> Run:
    """Raises NotFoundError, with the ids to choose from, if `name` has matched the runs of several jobs."""
    if rollouts := beside_its_curves(matches):
        return rollouts
    if len(matches) > 1:
        listed = "".join(f"\n  {run.run_id}  {run.run}  {run.source or ''}" for run in matches[:_LISTED])
        more = f"\n  and {len(matches) - _LISTED} more" if len(matches) > _LISTED else ""
        raise NotFoundError(f"{name!r} matches {len(matches)} runs; give one of these ids:{listed}{more}")
    return matches[0]


def beside_its_curves(runs: Sequence[Run]) -> Run | None:
    """The run of rollouts, if the only other is a run of curves with its name, as in the output folder of TRL."""
    if sorted(run.kind for run in runs) == ["curve", "rollouts"] and runs[0].run == runs[1].run:
        return next(run for run in runs if run.kind == "rollouts")
    return None


def select_runs(
    database: Database, patterns: Sequence[str], tags: Sequence[str] = (), *, exact: bool = False
) -> list[Run]:
    """The runs that match any of the patterns and have all the `tags`, each once. With no patterns, all runs match."""
    runs = _all_runs(database)
    chosen = {run.run_id for pattern in patterns for run in matching(runs, pattern, exact=exact).runs}
    return _with_tags(database, [run for run in runs if run.run_id in chosen or not patterns], tags)


def choose(database: Database, patterns: Sequence[str], tags: Sequence[str] = ()) -> list[Choice]:
    """What each pattern stands for, less the runs that lack one of the `tags`. No pattern means all experiments.

    As in the macro internal.chosen_runs, a pattern means experiments if it starts with `PREFIX`, or if it names an
    experiment that a user has moved runs into, even if a run has the same name.
    """
    runs = _all_runs(database)
    choices = [_choice(database, runs, pattern) for pattern in patterns] or [Choice(runs, pooled=True)]
    tagged = set(_with_tags(database, [run for choice in choices for run in choice.runs], tags))
    return [Choice([run for run in choice.runs if run in tagged], choice.pooled) for choice in choices]


def _choice(database: Database, runs: list[Run], pattern: str) -> Choice:
    if pattern.startswith(PREFIX) and not any(run.run.startswith(PREFIX) for run in runs):
        found = matching([run._replace(run=run.experiment) for run in runs], pattern.removeprefix(PREFIX))
        names = {run.experiment for run in found.runs}
        return Choice([run for run in runs if run.experiment in names], pooled=True)
    found, members = matching(runs, pattern), [run for run in runs if run.experiment == pattern]
    if members and not found.pooled and database.rows("FROM internal.resolved_runs WHERE moved_to = ?", [pattern]):
        return Choice(members, pooled=True)
    return found


def _with_tags(database: Database, runs: list[Run], tags: Sequence[str]) -> list[Run]:
    """Those that have all these tags, each given as KEY=VALUE or just KEY. Raises NotFoundError if there are none."""
    for tag in tags:
        key, has_value, value = tag.partition("=")
        found = dict(database.rows(sql_file("tag_values"), [key]))
        values = sorted({found[run.run_id] for run in runs if run.run_id in found})
        runs = [run for run in runs if run.run_id in found and (found[run.run_id] == value or not has_value)]
        if not runs:
            others = f"; its values are {', '.join(values[:_LISTED])}" if values else ""
            raise NotFoundError(f"none of the chosen runs has the tag {tag}{others}")
    return runs


def matching(runs: Sequence[Run], pattern: str, *, exact: bool = False) -> Choice:
    """The runs that a command's RUN argument matches.

    The first rule that matches any run decides: an exact id, an exact name, an experiment's name. Unless `exact` is
    set, these follow: a folder within a name, a prefix of a name or an id, a glob, and a prefix or a glob of an
    experiment's name. Raises NotFoundError if no run matches.
    """
    folder = f"/{pattern.strip('/')}/"
    rules: list[tuple[Callable[[Run], bool], bool]] = [  # Each test, and whether it is about experiments.
        (lambda run: run.run_id == pattern, False),
        (lambda run: run.run == pattern, False),
        (lambda run: run.experiment == pattern, True),
    ]
    if pattern and not exact:
        rules += [
            (lambda run: folder in f"/{run.run}/", False),
            (lambda run: run.run.startswith(pattern) or (len(pattern) >= 6 and run.run_id.startswith(pattern)), False),
            (lambda run: fnmatchcase(run.run, pattern), False),
            (lambda run: run.experiment.startswith(pattern) or fnmatchcase(run.experiment, pattern), True),
        ]
    for test, pooled in rules:
        if found := list(filter(test, runs)):
            return Choice(found, pooled)
    names = [name for run in runs for name in (run.run, run.experiment)]
    parts = [] if exact else [part for run in runs for part in run.run.split("/")]
    raise NotFoundError(f"no run is named {pattern!r}{suggestion(pattern, [*names, *parts], 'trajstore runs')}")


def suggestion(name: str, known: Iterable[str], command: str | None = None) -> str:
    """The end of a message about an unknown name: it suggests similar names, or else the `command` that lists them."""
    known = list(dict.fromkeys(known))
    near = [other for other in known if name.lower() in other.lower()][:3]
    if near := near or difflib.get_close_matches(name, known, 3, 0.5):
        return f"; did you mean {' or '.join(map(repr, near))}?"
    return f"; `{command}` lists them" if command else ""
