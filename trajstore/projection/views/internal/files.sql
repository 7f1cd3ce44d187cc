-- One row per source file. Where a run has trials in trajectory.jsonl, its trajectory.csv is not used.
WITH grouped AS (
    SELECT
        source,
        any_value(run_id) AS run_id,
        any_value(run) AS run,
        arg_max(format, attempt) AS format,
        arg_max(path, attempt) AS path,
        min(started_at) AS started_at,
        min(first_seen) AS first_seen,
        max(row_count) AS row_count
    FROM internal.versions
    WHERE NOT outgrown
    GROUP BY source
)
SELECT *, row_number() OVER (PARTITION BY run_id ORDER BY row_count > 0 DESC, format LIKE '%jsonl' DESC, source) = 1 AS used
FROM grouped
