-- One row per curve of a run.
SELECT
    name,
    count(*) AS points,
    min(step) AS first_step,
    max(step) AS last_step,
    arg_max(value, (step, time)) AS last,
    min(value) FILTER (NOT isnan(value)) AS lowest,
    max(value) FILTER (NOT isnan(value)) AS highest
FROM curves
WHERE run_id = ?
GROUP BY name
ORDER BY name
