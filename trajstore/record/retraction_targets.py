"""Finding what a retraction is about. Nothing is guessed: each name or id must match one thing of the named runs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import NamedTuple

from trajstore import values
from trajstore.engine import Engine
from trajstore.errors import InvalidTypeError, InvalidValueError, NotFoundError
from trajstore.query.runs import Run, only_run, select_runs
from trajstore.text.phrases import few_and_more

_LISTED = 5
_ID_COLUMNS = {"uid": "rollout", "episode_id": "episode", "trial_id": "trial"}
_STORED = {  # Each kind of item with its `id`, as users see it, and its `key`, as events name it.
    "rollout": "SELECT run_id, run, uid AS id, key FROM internal.rollout_items",
    "episode": "SELECT run_id, run, internal.trial_id(episode) AS id, id AS key FROM internal.resolved_episodes",
    "trial": "SELECT run_id, run, internal.trial_id(trial) AS id, trial AS key FROM internal.all_trials",
}
_MATCHES = """SELECT id, run_id, run, key FROM ({}) WHERE id IN (SELECT unnest(from_json(?, '["VARCHAR"]')))"""
_TRIALS = """
    SELECT trial, internal.trial_id(trial), attempt, position FROM internal.all_trials
    WHERE run_id = $run AND (step = $step OR internal.trial_id(trial) = $trial_id)
    ORDER BY attempt, position
"""
_SEEDS = """
    SELECT member, list(run_id) FROM internal.resolved_runs
    WHERE ends_with('/' || member, '/' || ?) AND member <> run_id
    GROUP BY member ORDER BY member
"""


class Target(NamedTuple):
    """A run, or a trial, episode or rollout of it. `key` is None for a run."""

    run_id: str
    kind: str
    key: int | str | None = None


class Wanted(NamedTuple):
    """An id that the user gave. A query may also say which run it is from, by id or by name."""

    kind: str
    id: str
    run: str | None = None


def named_runs(engine: Engine, name: str, tags: Sequence[str]) -> list[Run]:
    """The run or experiment of this full name or id, or the runs in the folder of one seed, such as ppo/seed1."""
    seeds = engine.rows(_SEEDS, [name.strip("/")])
    try:
        runs = select_runs(engine, [name], tags, exact=True)
    except NotFoundError:
        if not seeds:
            raise
    else:
        # A log may be named after the folder of its seed, and the name then means the other logs in there too.
        named = {run.run_id for run in runs if run.run == name}
        seeds = [seed for seed in seeds if named and named <= set(seed[1])]
        if not seeds:
            return runs
    if len(seeds) > 1:
        listed = "".join(f"\n  {folder}" for folder, _ in seeds[:20])
        raise NotFoundError(f"{name!r} matches {len(seeds)} folders; give more of the path:{listed}")
    return select_runs(engine, seeds[0][1], tags, exact=True)


def whole(runs: Sequence[Run], name: str) -> list[Target]:
    """Runs that merely share a name are not withdrawn together, unless they are the rollouts and curves of one job."""
    if all(run.run == name for run in runs):
        only_run(runs, name)
    return [Target(run.run_id, "run") for run in runs]


def one_trial(
    engine: Engine, runs: Sequence[Run], name: str, step: int | None, trial_id: str | None
) -> tuple[Target, str]:
    """The trial with this step or id, and a description of it for messages."""
    run = only_run([run for run in runs if run.run == name] or runs, name)
    which = f"step {step}" if trial_id is None else f"trial {trial_id}"
    matches = engine.rows(_TRIALS, {"run": run.run_id, "step": step, "trial_id": trial_id})
    if not matches:
        hint = {"episodes": "; give --episode", "rollouts": "; give --uid"}.get(run.kind, "")
        raise NotFoundError(f"the run {run.run} has no {which}{hint}")
    if len(matches) > 1:
        listed = "".join(
            f"\n  {name}  attempt {attempt}, position {position}" for _, name, attempt, position in matches[:20]
        )
        raise NotFoundError(f"the run {run.run} has {which} {len(matches)} times; give one of these trial ids:{listed}")
    return Target(run.run_id, "trial", matches[0][0]), f"{which} of {run.run}"


def given_ids(kind: str, ids: Iterable[object] | None) -> list[Wanted]:
    """A single id is taken as a list of one, so that a string is not taken for its letters."""
    if ids is None:
        return []
    texts = map(_text, [ids] if isinstance(ids, (str, bytes, Integral)) else ids)
    return [Wanted(kind, text.strip() if kind == "episode" else text) for text in texts]  # A uid may have spaces.


def _text(given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, (str, Integral)):
        raise InvalidTypeError(f"an id must be text or an integer, got {type(given).__name__}: {given!r:.80}")
    return values.storable(str(given))


def items(engine: Engine, runs: Sequence[Run], name: str, wanted: Collection[Wanted]) -> list[Target]:
    """The items with these ids, each once. The uids 1 and "1" are spelled alike, so either stands for both."""
    own, stored = {run.run_id for run in runs}, _stored(engine, wanted)
    found: dict[Target, None] = {}
    unknown: dict[Wanted, list[str]] = {}  # Each with the other runs that have it.
    for one in wanted:
        matches = [(target, run) for target, run in stored[one.kind, one.id] if one.run in (None, target.run_id, run)]
        ours = {target: run for target, run in matches if target.run_id in own}
        if len({target.run_id for target in ours}) > 1:
            owners = few_and_more(sorted(set(ours.values())), _LISTED)
            raise NotFoundError(
                f"several runs of {name} have the {one.kind} {one.id!r}: {owners}; "
                "name one run, or use a query that selects run_id too"
            )
        if not ours:
            unknown[one] = [run for _, run in matches]
        found |= dict.fromkeys(ours)
    if unknown:
        kinds = " or ".join(sorted({one.kind for one in unknown}))
        others = sorted({run for names in unknown.values() for run in names})
        where = f" (found in {few_and_more(others, _LISTED)})" if others else ""
        ids = few_and_more([repr(one.id) for one in unknown], _LISTED)
        raise NotFoundError(f"{name} has no {kinds} {ids}{where}; nothing was changed")
    return list(found)


def _stored(engine: Engine, wanted: Collection[Wanted]) -> defaultdict[tuple[str, str], list[tuple[Target, str]]]:
    """For each kind and id, the items of any run that have it, with their runs' names."""
    found: defaultdict[tuple[str, str], list[tuple[Target, str]]] = defaultdict(list)
    for kind in {one.kind for one in wanted}:
        ids = json.dumps([one.id for one in wanted if one.kind == kind])
        # Search and the views of conversations show an episode's id as its uid.
        for stored in ("rollout", "episode") if kind == "rollout" else (kind,):
            for item_id, run_id, run, key in engine.rows(_MATCHES.format(_STORED[stored]), [ids]):
                found[kind, item_id].append((Target(run_id, stored, key), run or run_id))
    return found


def selected(engine: Engine, runs: Sequence[Run], name: str, query: str) -> list[Target]:
    """The items whose ids a query selects."""
    query = _one_select(query)
    wanted = _selected_ids(engine, query)
    if not wanted:
        raise NotFoundError("the query selects no rows; nothing was changed")
    found = items(engine, runs, name, wanted)
    # A uid is unique only in its run. So a query over all runs may select the uid of a bad rollout of another run, and
    # a good one of ours must not be taken for it. Such a query gives other ids when it can see only our rollouts.
    loose, own = [one for one in wanted if one.kind == "rollout" and one.run is None], {run.run_id for run in runs}
    others = {run for matches in _stored(engine, loose).values() for item, run in matches if item.run_id not in own}
    if others and not set(loose) <= set(_selected_ids(engine, _seeing_only(runs, query))):
        raise InvalidValueError(
            f"the query may select rollouts of {few_and_more(sorted(others), _LISTED)}, where {name}'s uids occur too; "
            "limit it with WHERE run = ..., and select run_id as well. Nothing was changed"
        )
    return found


def _one_select(query: str) -> str:
    """The query in brackets, if it is a single statement that only reads."""
    import duckdb

    from trajstore.query.result import query_errors

    if not isinstance(query, str):
        raise InvalidTypeError(f"the query must be text, got {type(query).__name__}")
    query = values.storable(query)
    with query_errors():
        if [statement.type for statement in duckdb.extract_statements(query)] != [duckdb.StatementType.SELECT]:
            raise InvalidValueError("the query must be one SELECT statement")
        code = bytearray(query.encode())
        for start, _ in duckdb.tokenize(query):
            if code[start : start + 1] == b";":
                code[start : start + 1] = b" "
    return f"({code.decode()}\n)"


def _selected_ids(engine: Engine, query: str) -> list[Wanted]:
    """Of a row's ids the first that is not NULL counts, because some views cover both rollouts and episodes."""
    columns = [column.lower() for column in engine.sql(f"FROM {query} LIMIT 0").columns]
    ids = [column for column in _ID_COLUMNS if column in columns]
    if not ids:
        raise InvalidValueError(f"the query must select uid, episode_id or trial_id, and has only {', '.join(columns)}")
    source = next((column for column in ("run_id", "run") if column in columns), "NULL")
    wanted = []
    for run, *row in engine.rows(f"SELECT DISTINCT {source}::VARCHAR, {', '.join(ids)} FROM {query} ORDER BY ALL"):
        given = [(column, value) for column, value in zip(ids, row, strict=True) if value is not None]
        if not given:
            raise InvalidValueError(f"the query selects a row whose {' and '.join(ids)} is NULL; nothing was changed")
        wanted.append(Wanted(_ID_COLUMNS[given[0][0]], _text(given[0][1]), run))
    return wanted


def _seeing_only(runs: Sequence[Run], query: str) -> str:
    """The query, with each view of rollouts that it names cut down to these runs."""
    from trajstore.projection import catalog
    from trajstore.projection.database import among

    ours = {"run_id": among([run.run_id for run in runs]), "run": among([run.run for run in runs])}
    views = []
    for view in catalog.names_in(query):
        columns = catalog.column_comments(view)
        if "uid" in columns and (column := next((column for column in ours if column in columns), None)):
            views.append(f"{view} AS (FROM main.{view} WHERE {column} IN {ours[column]})")
    return f"(WITH {', '.join(views)} FROM {query})" if views else query
