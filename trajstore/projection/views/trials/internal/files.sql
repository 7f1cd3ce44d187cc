-- One row per source file. Of a run's files with trials only one is used: trajectory.jsonl, say, and not trajectory.csv.
WITH grouped AS (
    SELECT
        source,
        arg_max(run_id, (kind = 'trials' AND row_count > 0, attempt)) AS run_id,
        arg_max(run, (kind = 'trials' AND row_count > 0, attempt)) AS run,
        arg_max(format, attempt) AS format,
        arg_max(traits, attempt) AS traits,
        arg_max_null(experiment, attempt) AS experiment,
        arg_max_null(setting, attempt) AS setting,
        bool_or(kind = 'trials' AND row_count > 0) OR bool_and(kind = 'trials') AS has_trials,
        arg_max(path, attempt) AS path,
        min(started_at) AS started_at,
        min(first_seen) AS first_seen,
        max(row_count) AS row_count
    FROM internal.versions
    WHERE NOT outgrown
    GROUP BY source
)
SELECT
    *,
    NOT has_trials OR row_number() OVER (
        PARTITION BY run_id ORDER BY has_trials DESC, row_count > 0 DESC, contains(traits, 'preferred') DESC, source
    ) = 1 AS used
FROM grouped
