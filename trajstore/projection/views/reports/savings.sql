-- What each chosen run or experiment saved compared with trying its whole parameter space at its average job time, on
-- the nodes and GPU type of its best trial, and what its cache hits saved. Unknown figures are NULL. `prices` maps GPU
-- names to USD per hour, and overrides the entries of gpu_prices with the same name. An experiment has a space if all
-- its runs have the same one, and the time of a trial includes that of its interim rows.
CREATE MACRO savings(pattern, prices := MAP {}) AS TABLE
WITH
    members AS MATERIALIZED (FROM internal.subjects(pattern)),
    spaces AS (
        SELECT
            subject,
            if(count(space_size) = count(*) AND min(space::VARCHAR) IS NOT DISTINCT FROM max(space::VARCHAR), max(space_size), NULL)
                AS space_size,
            if(min(gpus_per_node) = max(gpus_per_node), max(gpus_per_node), NULL) AS gpus_per_node
        FROM members LEFT JOIN internal.run_configs USING (run_id)
        GROUP BY subject
    ),
    chosen AS MATERIALIZED (
        SELECT
            subject,
            count(*) FILTER (status <> 'rejected' AND is_trial) AS row_count,
            sum(elapsed_s) FILTER (NOT cached) AS observed_runtime_sec,
            observed_runtime_sec / nullif(count(elapsed_s) FILTER (NOT cached AND is_trial), 0) AS avg_step_runtime_sec,
            arg_min({'nodes': nodes, 'gpu': gpu}, (badness, turn, order_ns, order_within))
                FILTER (status = 'ok' AND NOT retracted AND NOT isnan(badness) AND is_trial AND (nodes IS NOT NULL OR gpu IS NOT NULL)) AS best,
            list(copy_of) FILTER (cached) AS originals
        FROM (
            SELECT
                t.*, subject, turn,
                NOT (pooled AND interim) AS is_trial,
                reward * CASE direction WHEN 'minimize' THEN 1 WHEN 'maximize' THEN -1 END AS badness
            FROM internal.all_trials t
            JOIN (FROM members JOIN internal.goals('members', 'reward') USING (subject)) USING (run_id)
        )
        GROUP BY subject
    ),
    reuse AS (
        SELECT c.subject, sum(o.elapsed_s) AS seconds, sum(o.elapsed_s * o.nodes) AS node_seconds
        FROM (SELECT subject, unnest(originals) AS trial FROM chosen) c
        JOIN internal.all_trials o USING (trial)
        GROUP BY c.subject
    ),
    rates AS (
        SELECT key::VARCHAR AS name, value::DOUBLE AS usd_per_hour, 1 AS own
        FROM (SELECT unnest(map_entries(prices), recursive := true))
        UNION ALL
        SELECT *, 0 FROM gpu_prices
    )
SELECT
    run_id,
    r.run,
    c.observed_runtime_sec,
    c.avg_step_runtime_sec,
    s.space_size,
    s.space_size / nullif(c.row_count, 0) AS efficiency_ratio,
    c.avg_step_runtime_sec * s.space_size AS projected_runtime_sec,
    if(projected_runtime_sec IS NULL, NULL, greatest(projected_runtime_sec - c.observed_runtime_sec, 0)) AS saved_time_sec,
    c.best.nodes AS nodes,
    s.gpus_per_node,
    c.best.gpu AS gpu,
    p.usd_per_hour,
    saved_time_sec / 3600 * c.best.nodes * s.gpus_per_node AS saved_gpu_hours,
    saved_gpu_hours * p.usd_per_hour AS saved_usd,
    coalesce(len(c.originals), 0) AS cache_hits,
    if(cache_hits = 0, 0, u.seconds) AS cache_saved_time_sec,
    if(cache_hits = 0, 0, u.node_seconds) / 3600 * s.gpus_per_node AS cache_saved_gpu_hours,
    cache_saved_gpu_hours * p.usd_per_hour AS cache_saved_usd,
    r.experiment
FROM internal.subject_names(pattern) r
LEFT JOIN chosen c USING (subject)
LEFT JOIN spaces s USING (subject)
LEFT JOIN reuse u USING (subject)
LEFT JOIN (
    SELECT subject, arg_max(usd_per_hour, (length(name), own)) AS usd_per_hour
    FROM chosen JOIN rates ON contains(upper(best.gpu), upper(name))
    GROUP BY subject
) p USING (subject)
ORDER BY subject
