"""The learning curves of a comparison: each side's mean over its seeds, and their spread, at a few points."""

from __future__ import annotations

from trajstore.engine import Engine
from trajstore.report.question import Record
from trajstore.ui.answers.queries import spelled

_POINTS = 100

# The seeds are those of the macro seed_results, which gives the comparison's figures.
_RETURNS = """SELECT {side} AS side, (member, series)::VARCHAR AS seed, {x} AS x, joint_reward AS y
        FROM internal.seeded_episodes($runs{side}) WHERE finished AND isfinite(joint_reward)"""
_VALUES = """SELECT {side} AS side, (training, trial)::VARCHAR AS seed, step AS x, value AS y
        FROM internal.series($runs{side}, [$metric]) WHERE isfinite(value)"""
# Between its own points, a seed keeps its last value. Otherwise the mean would jump with the seeds that have one there.
_BANDS = """
WITH
    points AS MATERIALIZED (
        {points}
    ),
    widths AS (SELECT side, (max(x) - min(x)) // {count} + 1 AS width FROM points GROUP BY side),
    own AS MATERIALIZED (
        SELECT side, seed, x // width AS stretch, avg(x) AS x, avg(y) AS y
        FROM points JOIN widths USING (side) GROUP BY side, seed, stretch
    ),
    marks AS (SELECT side, stretch, avg(x) AS x FROM own GROUP BY side, stretch),
    ends AS (SELECT side, seed, max(stretch) AS last FROM own GROUP BY side, seed)
SELECT
    side, m.x, count(*) AS seeds, avg(y) AS mean, min(y) AS lowest, max(y) AS highest,
    mean - internal.student_t(seeds - 1) * stddev_samp(if(abs(y) < 1e150, y, NULL)) / sqrt(seeds) AS ci_low,
    2 * mean - ci_low AS ci_high
FROM (FROM marks JOIN ends USING (side) WHERE stretch <= last) m
ASOF JOIN own USING (side, seed, stretch)
GROUP BY side, m.x
ORDER BY side, m.x
"""


def bands(engine: Engine, comparison: Record, run_ids: list[list[str]]) -> Record:
    """`run_ids` has those of each side, the baseline's first."""
    source = _RETURNS if comparison["kind"] == "episodes" else _VALUES
    x = "env_steps" if comparison["by"] == "steps" else "number + 1"
    points = "\n        UNION ALL\n        ".join(source.format(side=side, x=x) for side in range(len(run_ids)))
    parameters = {f"runs{side}": ",".join(own) for side, own in enumerate(run_ids)} | {"metric": comparison["metric"]}
    query = spelled(_BANDS.format(points=points, count=_POINTS), parameters)
    rows = engine.records(query)
    return {"bands": [[row for row in rows if row["side"] == side] for side in range(len(run_ids))], "query": query}
