-- Each chosen run cut into about k ranges of consecutive trials, with the failures in each range and the lowest, mean
-- and highest finite value of its ranked trials. This summarises a large run in few enough rows to plot.
-- The runs of an experiment share the k ranges.
CREATE MACRO trial_ranges(pattern, k, metric := 'reward', conditions := []) AS TABLE
WITH widths AS (
    SELECT subject, ceil(count(*) / k)::BIGINT AS width
    FROM internal.all_trials JOIN internal.subjects(pattern) USING (run_id)
    WHERE NOT (pooled AND interim)
    GROUP BY subject
)
SELECT
    run_id,
    any_value(run) AS run,
    attempt,
    min(position) AS first_position,
    max(position) AS last_position,
    arg_min(step, position) AS first_step,
    arg_max(step, position) AS last_step,
    count(*) AS trials,
    count(*) FILTER (status = 'failed') AS failed,
    min(finite) AS lowest,
    avg(finite) AS mean,
    max(finite) AS highest,
    any_value(experiment) AS experiment
FROM (SELECT *, if(ranked AND isfinite(value), value, NULL) AS finite FROM internal.valued(pattern, metric, conditions))
JOIN widths USING (subject)
GROUP BY run_id, attempt, position // width
ORDER BY run, run_id, attempt, first_position
