-- The CloudAI jobs with a usable result that are most similar to the requested job. They are ranked by how many of its
-- "key":value fragments their config contains: first the workload's arguments, then the other settings.
SELECT job_key, config, run, step
FROM (
    SELECT
        cloudai_key AS job_key, any_value(config) AS config,
        arg_min(run, trial_order) AS run, arg_min(step, trial_order) AS step, min(trial_order) AS trial_order
    FROM internal.servable
    WHERE cloudai_key IS NOT NULL AND (status = 'ok' OR $failures)
    GROUP BY cloudai_key
)
ORDER BY
    len(list_filter($arguments::VARCHAR[], lambda part: contains(config::VARCHAR, part || ','))) DESC,
    len(list_filter($others::VARCHAR[], lambda part: contains(config::VARCHAR, part))) DESC,
    trial_order
LIMIT 50
