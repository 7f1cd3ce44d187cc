-- The records of step logs and of episode documents. `piece` groups the records that one file has for one episode.
-- When a log is overwritten, the new version may start with the same lines as its parent version. Those lines are
-- stored only for the parent (the `lender`), and are read from there.
WITH RECURSIVE
    logs AS MATERIALIZED (
        SELECT
            source, generation, root,
            any_value(run_id) AS run_id,
            min(ordinal) AS forked_at,
            coalesce(max(parent), max(max(parent)) OVER (PARTITION BY source, generation)) AS parent
        FROM internal.reads
        WHERE kind = 'steps' AND run_id IN (SELECT run_id FROM internal.own_reads)
        GROUP BY source, generation, root
    ),
    lineage AS (
        SELECT source, generation, root, run_id, generation AS lender, root AS lender_root, 1::BIGINT << 62 AS until, forked_at, parent
        FROM logs
        UNION ALL
        SELECT c.source, c.generation, c.root, c.run_id, p.generation, p.root, c.forked_at, p.forked_at, p.parent
        FROM lineage c JOIN logs p ON p.source = c.source AND p.root = c.parent AND p.forked_at < c.forked_at
    ),
    calls AS (
        SELECT
            v.run_id, v.source, v.generation, v.root, v.lender = v.generation AS own,
            l.ordinal, l.step, l.action, l.observation, l.reward AS raw_reward,
            unnest(json_transform(l.extra, '{
                "agent": "VARCHAR", "credited": "DOUBLE", "call": "BIGINT", "terminated": "BOOLEAN",
                "truncated": "BOOLEAN", "ends": "BOOLEAN", "rejection": "VARCHAR", "info": "JSON", "trail": "VARCHAR",
                "start": "BOOLEAN", "seed": "VARCHAR", "roles": ["VARCHAR"], "metadata": "JSON", "episode": "BIGINT",
                "placeholder": "BOOLEAN"
            }'))
        FROM internal.current_lines l
        JOIN lineage v ON l.source = v.source AND l.generation = v.lender AND l.root = v.lender_root AND l.ordinal < v.until
        WHERE l.reason IS NULL
    )
SELECT
    * EXCLUDE (source, generation, root, restarts),
    [generation, source, root, sum((restarts IS TRUE)::INTEGER)
        OVER (PARTITION BY source, generation, root ORDER BY ordinal ROWS UNBOUNDED PRECEDING)::BIGINT] AS piece
FROM (
    SELECT
        *,
        trail IS NULL AND (
            step < lag(step) OVER earlier OR "call" < greatest(lag("call") OVER earlier, 1) AND lag(step) OVER earlier IS NOT NULL
        ) AS restarts
    FROM calls
    WINDOW earlier AS (PARTITION BY source, generation, root ORDER BY ordinal)
)
