"""What the page shows of two sweeps' jobs. All of it is bounded, and comes from one pass over the matched jobs."""

from __future__ import annotations

from collections.abc import Mapping
from string import ascii_uppercase
from textwrap import dedent

from trajstore.engine import Engine
from trajstore.errors import InvalidValueError
from trajstore.export.text_formats import inert
from trajstore.report import wording
from trajstore.report.comparison import VERDICTS
from trajstore.report.question import Record
from trajstore.ui.answers.queries import spelled

PAGE_ROWS = 25
_MOST_POINTS = 1000
_MOST_JUDGED = 5000
_MOST_LEVELS = 8
_RANGES = 5
_MOST_PARAMETERS = 12
_LONGEST_CELL = 200
_ORDERS = {
    "verdict": f"list_position({list(VERDICTS)}, verdict)",
    "A": "first",
    **dict.fromkeys(ascii_uppercase[1:], "second"),  # Each side has its letter.
    "change": "change",
    "%": "relative_change",
}

_MATCHES = "FROM internal.matched_jobs($baseline, $runs, $metric, $goal, $conditions)"
_JUDGED = f"""SELECT verdict, first, second, relative_change, action, env_params, hash(trial) AS lot
    FROM (FROM matched WHERE verdict IN ('gain', 'regression', 'same') ORDER BY hash(trial) LIMIT {_MOST_JUDGED})
    JOIN internal.all_trials USING (trial)"""
_COUNTS = "SELECT verdict, count(*) AS jobs FROM matched GROUP BY verdict"
_POINTS = f"""
    SELECT verdict, first, second, action, env_params FROM judged
    WHERE isfinite(first) AND isfinite(second)
    ORDER BY lot LIMIT {_MOST_POINTS}
"""
# A job's outcome is 1, 0 or -1. `explained` is the share of its variance that a parameter's levels account for, less
# what as many levels would by chance (epsilon squared).
_LEVELS = f"""
    WITH
        settings AS (
            SELECT outcome, relative_change, name, value::VARCHAR AS value, TRY_CAST(value::VARCHAR AS DOUBLE) AS number
            FROM (
                SELECT outcome, relative_change, key || suffix AS name, value
                FROM (
                    SELECT *, unnest(map_entries(TRY_CAST(part AS MAP(VARCHAR, JSON))), recursive := true)
                    FROM (
                        SELECT
                            (verdict = 'gain')::INTEGER - (verdict = 'regression')::INTEGER AS outcome, relative_change,
                            unnest([action, env_params]) AS part, unnest(['', ' (env)']) AS suffix
                        FROM judged
                    )
                )
            )
        ),
        ranges AS (
            SELECT
                name, value, number,
                CASE
                    WHEN count(*) OVER own <= {_MOST_LEVELS} THEN coalesce(value, 'null')
                    WHEN isfinite(number) THEN 'range ' || (
                        (sum(jobs) OVER (PARTITION BY name, isfinite(number) ORDER BY number) - jobs / 2)
                        * {_RANGES} / sum(jobs) OVER (PARTITION BY name, isfinite(number))
                    ).floor()
                    WHEN row_number() OVER (PARTITION BY name, isfinite(number) ORDER BY jobs DESC, value)
                        < {_MOST_LEVELS} THEN coalesce(value, 'null')
                    ELSE 'others'
                END AS level
            FROM (SELECT name, value, number, count(*) AS jobs FROM settings GROUP BY ALL)
            WINDOW own AS (PARTITION BY name)
        ),
        levels AS (
            SELECT
                s.name, level = 'others' AS is_rest, min(s.number) AS place,
                arg_min(s.value, (s.number, s.value))::JSON AS lowest,
                arg_max(s.value, (s.number, s.value))::JSON AS highest,
                count(*) AS jobs, count(*) FILTER (outcome = 1) AS gains,
                count(*) FILTER (outcome = -1) AS regressions,
                median(relative_change) FILTER (isfinite(relative_change)) AS median_change
            FROM settings s JOIN ranges r ON s.name = r.name AND s.value IS NOT DISTINCT FROM r.value
            GROUP BY s.name, level
        ),
        parameters AS (
            SELECT
                name,
                1 - (sum(gains + regressions - (gains - regressions) ** 2 / jobs) / nullif(sum(jobs) - count(*), 0))
                    / nullif(sum(gains + regressions) - sum(gains - regressions) ** 2 / sum(jobs), 0) * (sum(jobs) - 1)
                    AS explained,
                count(*) OVER () AS varied
            FROM levels GROUP BY name HAVING count(*) > 1
            ORDER BY explained DESC NULLS LAST, name LIMIT {_MOST_PARAMETERS}
        )
    SELECT * FROM levels JOIN parameters USING (name)
    ORDER BY explained DESC NULLS LAST, name, is_rest, place, lowest::VARCHAR
"""
_JOBS = """SELECT page.* EXCLUDE (trial), action, env_params, internal.trial_id(trial) AS trial_id, run_id
FROM (FROM matched {choice}) page
JOIN internal.all_trials USING (trial)
ORDER BY {order}"""
_LARGEST_FIRST = "abs(change) DESC NULLS FIRST, $sign * coalesce(second, first) DESC, trial"


def counts(engine: Engine, parameters: Record) -> Record:
    return {"counts": dict.fromkeys(VERDICTS, 0) | dict(engine.rows(_alone(_COUNTS, parameters)))}


def details(engine: Engine, parameters: Record, view: Mapping[str, str] | None, page: int = 0) -> Record:
    """`view` has the `verdict`, `sort` and `order` of the table of jobs. Without it, each verdict's first are given."""
    parameters = parameters | {"sign": 1 if parameters["goal"] == "maximize" else -1}
    parts = {"counts": _COUNTS, "points": _POINTS, "levels": _LEVELS, "jobs": _jobs(view, page)}
    lists = ", ".join(f"(SELECT to_json(list(part)) FROM ({query}) part) AS {name}" for name, query in parts.items())
    query = spelled(
        f"WITH matched AS MATERIALIZED ({_MATCHES}), judged AS MATERIALIZED ({_JUDGED}) SELECT {lists}", parameters
    )
    found = {name: rows or [] for name, rows in engine.records(query, decoded=True)[0].items()}
    return {
        "counts": dict.fromkeys(VERDICTS, 0) | {row["verdict"]: row["jobs"] for row in found["counts"]},
        "points": [_point(row) for row in found["points"]],
        "parameters": _parameters(found["levels"]),
        "varied": found["levels"][0]["varied"] if found["levels"] else 0,
        "most_judged": _MOST_JUDGED,
        "jobs": [row | {"settings": settings(row), "action": None, "env_params": None} for row in found["jobs"]],
        "page_rows": PAGE_ROWS,
        "queries": {name: _alone(query, parameters) for name, query in parts.items()},
    }


def _alone(part: str, parameters: Record) -> str:
    part = dedent(part).strip()
    rest = f",{part.removeprefix('WITH')}" if part.startswith("WITH") else f"\n{part}"
    judged = f",\njudged AS (\n    {_JUDGED}\n)" if "FROM judged" in part else ""
    return spelled(f"WITH matched AS (\n    {_MATCHES}\n){judged}{rest}", parameters)


def _jobs(view: Mapping[str, str] | None, page: int) -> str:
    usual = f"{_ORDERS['verdict']}, {_LARGEST_FIRST}"
    if view is None:
        place = f"row_number() OVER (PARTITION BY verdict ORDER BY {_LARGEST_FIRST})"
        return _JOBS.format(choice=f"QUALIFY {place} <= {2 * PAGE_ROWS}", order=usual)
    if (verdict := view.get("verdict")) and verdict not in VERDICTS:
        raise InvalidValueError(f"the verdict must be one of {', '.join(VERDICTS)}, not {verdict!r}")
    if (sort := view.get("sort")) and sort not in _ORDERS:
        raise InvalidValueError(f"the table of jobs has no column {sort!r} to sort by")
    where = f"WHERE verdict = '{verdict}' " if verdict else ""
    order = f"{_ORDERS[sort]} {'DESC' if view.get('order') else 'ASC'} NULLS LAST, {_LARGEST_FIRST}" if sort else usual
    choice = f"{where}ORDER BY {order} LIMIT {PAGE_ROWS} OFFSET {min(page, 10**12) * PAGE_ROWS}"
    return _JOBS.format(choice=choice, order=order)


def _text(value: object) -> str:
    """Values become text here: JavaScript would round large integers and take 1.0 for 1."""
    return inert(wording.shortened(wording.setting(value), _LONGEST_CELL))


def settings(trial: Record) -> list[tuple[str, str]]:
    parts = (("", trial["action"]), (" (env)", trial["env_params"]))
    return [(inert(name) + suffix, _text(value)) for suffix, part in parts for name, value in (part or {}).items()]


def _point(row: Record) -> Record:
    return {name: row[name] for name in ("verdict", "first", "second")} | {"settings": settings(row)[:12]}


def _parameters(levels: list[Record]) -> list[Record]:
    found: dict[str, Record] = {}
    for row in levels:
        text = "others" if row["is_rest"] else " to ".join(dict.fromkeys(map(_text, (row["lowest"], row["highest"]))))
        entry = found.setdefault(row["name"], {"name": inert(row["name"]), "explained": row["explained"], "levels": []})
        entry["levels"].append(
            {"value": text} | {name: row[name] for name in ("jobs", "gains", "regressions", "median_change")}
        )
    return list(found.values())
