-- One row per version of a source file, with the furthest point it was read to.
-- Root 0 is a version with no finished line yet. It is outgrown once the same generation has one.
-- Merged stores can bring several roots to one generation; each then counts as an attempt.
WITH grouped AS (
    SELECT
        source, generation, root,
        any_value(run_id) AS run_id,
        any_value(run) AS run,
        any_value(format) AS format,
        arg_max(traits, time_ns) AS traits,
        any_value(kind) AS kind,
        arg_max_null(experiment, time_ns) AS experiment,
        arg_max_null(setting, time_ns) AS setting,
        min(started_at) AS started_at,
        min(time_ns) AS first_seen,
        arg_max(path, (size, -time_ns)) AS path,
        arg_max(row_count, (size, reading)) AS row_count,
        arg_max(cursor, (size, reading)) AS cursor,
        root = 0 AND count(*) OVER (PARTITION BY source, generation) > 1 AS outgrown
    FROM internal.reads
    GROUP BY source, generation, root
)
SELECT
    *,
    generation
        + row_number() OVER (PARTITION BY source, outgrown ORDER BY generation, first_seen, root)
        - dense_rank() OVER (PARTITION BY source, outgrown ORDER BY generation) AS attempt
FROM grouped
