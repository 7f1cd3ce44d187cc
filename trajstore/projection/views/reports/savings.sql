-- What each chosen run saved compared with trying its whole parameter space at its average job time, on the nodes and
-- GPU type of its best trial, and what its cache hits saved. Unknown figures are NULL. `prices` maps GPU names to USD
-- per hour, and overrides the entries of gpu_prices with the same name.
CREATE MACRO savings(pattern, prices := MAP {}) AS TABLE
WITH
    chosen AS MATERIALIZED (
        SELECT
            run_id,
            count(*) FILTER (status <> 'rejected') AS row_count,
            sum(elapsed_s) FILTER (NOT cached) AS observed_runtime_sec,
            avg(elapsed_s) FILTER (NOT cached) AS avg_step_runtime_sec,
            arg_min({'nodes': nodes, 'gpu': gpu}, (badness, order_ns, order_within))
                FILTER (ranked AND (nodes IS NOT NULL OR gpu IS NOT NULL)) AS best,
            list(copy_of) FILTER (cached) AS originals
        FROM internal.scored(pattern, 'reward', NULL, [])
        GROUP BY run_id
    ),
    reuse AS (
        SELECT c.run_id, sum(o.elapsed_s) AS seconds, sum(o.elapsed_s * o.nodes) AS node_seconds
        FROM (SELECT run_id, unnest(originals) AS trial FROM chosen) c
        JOIN internal.all_trials o USING (trial)
        GROUP BY c.run_id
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
    cache_saved_gpu_hours * p.usd_per_hour AS cache_saved_usd
FROM internal.chosen_runs(pattern) r
LEFT JOIN chosen c USING (run_id)
LEFT JOIN internal.run_configs s USING (run_id)
LEFT JOIN reuse u USING (run_id)
LEFT JOIN (
    SELECT run_id, arg_max(usd_per_hour, (length(name), own)) AS usd_per_hour
    FROM chosen JOIN rates ON contains(upper(best.gpu), upper(name))
    GROUP BY run_id
) p USING (run_id)
ORDER BY r.run, run_id
