"""The first screen: the experiments or runs, who is at work, what the cache saved, the agents and the bad lines.

The figures come from the queries of `trajstore runs`, so the two cannot disagree on which result is best.
"""

from __future__ import annotations

import json
from collections import defaultdict

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError, NotFoundError
from trajstore.export.text_formats import inert
from trajstore.query.database import sql_file
from trajstore.query.runs import PREFIX, suggestion
from trajstore.report import curves, wording
from trajstore.report.question import Record
from trajstore.ui import activity
from trajstore.ui.answers import Asked, answer

_PAGE_ROWS = 25
_SHORT_PAGE_ROWS = 10
_MOST_TAGS = 12
_MOST_WORKERS = 500
_LONGEST_TEXT = 400

# `is_match` says whether a run passes the filters. An experiment does if any of its runs does.
_MEMBERS = """
    SELECT
        run_id, run, experiment, kind, retracted, note, present_state,
        make_timestamp(started_at // 1000) AS started_at,
        list_transform(
            map_entries(tags::MAP(VARCHAR, JSON)), lambda tag: [tag.key, coalesce(tag.value ->> '$', 'null')]
        ) AS pairs,
        list_transform(pairs, lambda pair: pair[1] || '=' || pair[2]) AS labels,
        lower(concat_ws(' ', run, experiment, note, array_to_string(labels, ' '))) AS text,
        list_has_all(labels, $tags::VARCHAR[])
            AND len(list_filter($words::VARCHAR[], lambda word: NOT (
                contains(text, lower(word)) OR (length(word) >= 6 AND starts_with(run_id, word))
            ))) = 0
            AND $kind IN ('', kind)
            AND ($state IN ('', present_state) OR ($state = 'retracted' AND retracted))
            AND $experiment IN ('', experiment) AS is_match
    FROM (
        SELECT *, if(run_id IN (SELECT unnest($running::VARCHAR[])), 'running', last_state) AS present_state
        FROM internal.resolved_runs
    )
"""
_EXPERIMENTS = f"""
    SELECT
        '{PREFIX}' || experiment AS id, experiment AS name, e.* EXCLUDE (best_reward, retracted), best_reward AS best,
        e.retracted = e.runs AS retracted, e.retracted AS retracted_runs, m.* EXCLUDE (experiment)
    FROM experiments e
    JOIN (
        SELECT
            experiment, max(started_at) AS started_at, min(note) AS note,
            arg_min(present_state, list_position(['running', 'presumed dead', 'finished'], present_state)) AS state
        FROM members
        GROUP BY experiment
        HAVING bool_or(is_match)
    ) m USING (experiment)
"""
_RUNS = f"""
    SELECT
        run_id AS id, m.run AS name, m.experiment, m.kind, present_state AS state, m.retracted, m.note, started_at,
        tags, objectives, direction, trials, failed, episodes, rollouts, 1 AS runs,
        count(*) OVER (PARTITION BY m.run) > 1 AS name_is_shared,
        CASE
            WHEN rollouts > 0 THEN o.best_reward WHEN episodes > 0 THEN e.best_reward ELSE t.best_reward
        END AS best
    FROM members m
    JOIN ({sql_file("run_list")}) t USING (run_id)
    LEFT JOIN ({sql_file("run_episodes")}) e USING (run_id)
    LEFT JOIN ({sql_file("run_rollouts")}) o USING (run_id)
    WHERE is_match
"""
_ORDERS = {
    "experiment": "lower(name)",
    "run": "lower(name)",
    "kind": "kind",
    "state": "state",
    "runs": "runs",
    "size": "coalesce(nullif(episodes, 0), nullif(trials, 0), rollouts)",
    "failed": "failed",
    "best": "best",
    "started": "started_at",
}
_TOTALS = """
    SELECT *
    FROM (
        SELECT
            count(DISTINCT experiment) AS experiments, count(*) AS runs, count(*) FILTER (retracted) AS retracted_runs
        FROM runs
    ), (
        SELECT
            count(*) AS trials,
            count(*) FILTER (status = 'failed') AS failed,
            count(*) FILTER (status = 'running') AS running_trials
        FROM internal.all_trials WHERE NOT interim
    ), (SELECT count(*) AS episodes FROM internal.resolved_episodes), (SELECT count(*) AS rollouts FROM rollouts),
    (SELECT count(*) > 0 AS has_components FROM internal.registrations)
"""
_HITS = "SELECT count(*) FROM internal.all_trials WHERE cached"
# As in the macro `savings`, a hit saves the time that its original took.
_SAVED = """
    SELECT sum(o.elapsed_s), sum(o.elapsed_s * o.nodes * gpus_per_node) / 3600, count(o.elapsed_s)
    FROM (SELECT run_id, copy_of FROM internal.all_trials WHERE cached) hit
    JOIN internal.all_trials o ON o.trial = hit.copy_of
    JOIN runs ON runs.run_id = hit.run_id
"""
_CURVE_RUNS = """
    SELECT run_id, experiment, objectives FROM runs WHERE experiment IN (SELECT unnest(?::VARCHAR[])) AND NOT retracted
"""
_CURVES = "SELECT experiment, name, best, direction, assumed FROM curve_summary(?) WHERE run_id IS NULL"
# Those that nothing depends on are agents. The parts are listed too, since an agent in a cycle looks like one of them.
_COMPONENTS = """
    SELECT
        name, arg_max(class_name, registered_at) AS class_name, count(DISTINCT component_id) AS versions,
        count(DISTINCT run_id) AS runs, count(*) OVER () AS total
    FROM components
    LEFT JOIN (
        SELECT component_id, run_id FROM run_components JOIN runs USING (run_id) WHERE NOT conflicting AND NOT retracted
    ) USING (component_id)
    WHERE kind NOT IN ('reference', 'release', 'typed')
    GROUP BY name
    ORDER BY name IN (SELECT to_name FROM component_edges), name
"""
_NAMES = "SELECT run_id, run FROM runs WHERE run_id IN (SELECT unnest(?::VARCHAR[]))"


def texts(asked: Asked, name: str) -> list[str]:
    """A parameter that holds a JSON list of texts."""
    try:
        found = json.loads(asked.get(name) or "[]")
        if isinstance(found, list):
            "".join(found).encode()  # It raises unless each is a text that UTF-8 can hold.
            return found
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidValueError(f'{name} must be a JSON list of texts, such as ["a", "b"], not {asked[name][:80]!r}')


def _page(engine: Engine, query: str, parameters: Record, page: int, size: int) -> Record:
    """`query` gives each row the `total`. Past the last page, the first is given, since the rows may have shrunk."""
    rows = engine.records(f"{query} LIMIT {size} OFFSET {min(page, 10**12) * size}", parameters, decoded=True)
    if page and not rows:
        return _page(engine, query, parameters, 0, size)
    return {"rows": rows, "total": rows[0]["total"] if rows else 0, "page": page, "page_rows": size}


@answer
def overview_list(engine: Engine, asked: Asked) -> Record:
    """A page of the experiments, or with `of=runs` or an `experiment`, of the runs. The newest come first."""
    experiment = asked.get("experiment", "")
    if (sort := asked.get("sort")) and sort not in _ORDERS:
        raise InvalidValueError(f"the list has no column {sort!r} to sort by")
    order = f"{_ORDERS[sort]} {'DESC' if asked.get('order') else 'ASC'}" if sort else "started_at DESC"
    query = (
        f"WITH members AS ({_MEMBERS}) SELECT *, count(*) OVER () AS total "
        f"FROM ({_RUNS if experiment or asked.get('of') == 'runs' else _EXPERIMENTS}) "
        f"ORDER BY {order} NULLS LAST, name, id"
    )
    parameters = {name: asked.get(name, "") for name in ("kind", "state", "experiment")} | {
        "running": [writer["run_id"] for writer in activity.writers(engine)],
        "words": asked.get("filter", "").split(),
        "tags": texts(asked, "tags"),
    }
    found = _page(engine, query, parameters, asked.count("page"), _PAGE_ROWS)
    if experiment and not found["rows"]:
        known = [name for (name,) in engine.rows("SELECT DISTINCT experiment FROM runs")]
        if experiment not in known:
            raise NotFoundError(f"no experiment is named {experiment!r}{suggestion(experiment, known)}")
    return found | {"rows": list(map(_listed, found["rows"]))}


def _listed(row: Record) -> Record:
    tags = [f"{name}={value if isinstance(value, str) else _compact(value)}" for name, value in row["tags"].items()]
    return row | {
        "tags": [tag for tag in tags if len(tag) <= _LONGEST_TEXT][:_MOST_TAGS],
        "tag_count": len(tags),
        "note": row["note"] and wording.shortened(row["note"], _LONGEST_TEXT),
        "started_at": row["started_at"] and f"{row['started_at']:%Y-%m-%d %H:%M}",
        "objectives": _objectives(row),
    }


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _objectives(row: Record) -> list[Record] | None:
    """What `best` is the best of comes first. None means that the runs disagree."""
    if row["kind"] in ("episodes", "rollouts"):
        return [{"name": "return" if row["kind"] == "episodes" else "reward", "direction": "maximize"}]
    found: list[Record] | None = row["objectives"]
    if found and row.get("direction", found[0]["direction"]) != found[0]["direction"]:
        return [{"name": "reward", "direction": row["direction"]}]
    return found


@answer
def overview_curves(engine: Engine, asked: Asked) -> dict[str, Record]:
    """The best value of the main curve of each of the `experiments`. The list does not wait for it."""
    runs = engine.records(_CURVE_RUNS, [texts(asked, "experiments")], decoded=True)
    summaries: defaultdict[str, list[Record]] = defaultdict(list)
    for row in engine.records(_CURVES, [",".join(run["run_id"] for run in runs)]) if runs else ():
        summaries[row["experiment"]].append(row)
    objectives = {run["experiment"]: run["objectives"][0]["name"] for run in runs}
    mains = [curves.arranged(own, objectives[name])[0] for name, own in summaries.items()]
    return {
        PREFIX + main["experiment"]: {"best": main["best"], "objectives": [main] if main["direction"] else None}
        for main in mains
    }


@answer
def overview_totals(engine: Engine, asked: Asked) -> Record:
    (totals,) = engine.records(_TOTALS)
    ((hits,),) = engine.rows(_HITS)
    seconds, gpu_hours, timed = engine.rows(_SAVED)[0] if hits else (None, None, 0)
    saved = {"hits": hits, "timed": timed, "seconds": seconds, "gpu_hours": gpu_hours}
    return totals | {"store": str(engine.layout.root), "cache": saved | {"time": wording.duration(seconds)}}


@answer
def overview_activity(engine: Engine, asked: Asked) -> Record:
    """A row for each process that has a run open or holds a claim."""
    writers, claims = activity.writers(engine), activity.claims(engine)
    names = dict(engine.rows(_NAMES, [[writer["run_id"] for writer in writers]])) if writers else {}
    workers: defaultdict[tuple[str, int], Record] = defaultdict(lambda: {"runs": [], "claims": defaultdict(int)})
    for writer in sorted(writers, key=lambda writer: -writer["opened_at"]):
        worker = workers[writer["host"], writer["pid"]]
        worker["runs"].append({"id": writer["run_id"], "name": names.get(writer["run_id"], writer["run_id"])})
        worker["since"] = writer["opened_at"] // 10**6
    for claim in claims:
        workers[claim["host"], claim["pid"]]["claims"][claim["state"]] += 1
    return {
        "runs": len({writer["run_id"] for writer in writers}),
        "claims": sum(claim["state"] == "held" for claim in claims),
        "total": len(workers),
        "workers": [
            worker | {"host": host, "pid": pid, "runs": worker["runs"][:3], "run_count": len(worker["runs"])}
            for (host, pid), worker in list(workers.items())[:_MOST_WORKERS]
        ],
    }


@answer
def overview_bad_lines(engine: Engine, asked: Asked) -> Record:
    query = (
        f"SELECT path, line, left(reason, 1000) AS reason, left(text, {_LONGEST_TEXT + 1}) AS text, run_id, "
        "count(*) OVER () AS total, count(DISTINCT path) OVER () AS files FROM bad_lines ORDER BY path, line, reason"
    )
    found = _page(engine, query, {}, asked.count("page"), _SHORT_PAGE_ROWS)
    for row in found["rows"]:
        row["text"] = inert(wording.shortened(row["text"] or "", _LONGEST_TEXT))
    return found


@answer
def overview_components(engine: Engine, asked: Asked) -> Record:
    """The components that manifests define, by name, whether or not a run has used them."""
    return _page(engine, _COMPONENTS, {}, asked.count("page"), _SHORT_PAGE_ROWS)


@answer
def run_names(engine: Engine, asked: Asked) -> dict[str, str]:
    """The names of those of the `ids` that are runs."""
    return dict(engine.rows(_NAMES, [texts(asked, "ids")]))
