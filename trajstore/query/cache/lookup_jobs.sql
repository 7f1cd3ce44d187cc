-- The CloudAI jobs with a result whose configurations have the most "key":value fragments of the one asked for.
-- The workload's arguments count first.
SELECT job_key, config, run, step
FROM (
    SELECT
        cloudai_key AS job_key, any_value(cloudai_config) AS config,
        arg_min(run, seniority) AS run, arg_min(step, seniority) AS step, min(seniority) AS seniority
    FROM internal.servable
    WHERE cloudai_key IS NOT NULL AND (status = 'ok' OR $failures)
    GROUP BY cloudai_key
)
ORDER BY
    len(list_filter($arguments::VARCHAR[], lambda part: contains(config::VARCHAR, part || ','))) DESC,
    len(list_filter($others::VARCHAR[], lambda part: contains(config::VARCHAR, part))) DESC,
    seniority
LIMIT 50
