-- The earliest reusable trial of an identity in each scope that has one, with its number of samples.
SELECT
    run, step, reward, action,
    coalesce(env_params, '{}'::JSON) AS env_params,
    observation,
    internal.metrics(observation, metric_names) AS metrics,
    count(*) OVER (PARTITION BY scope) AS samples,
    scope, identity, run_id, attempt, position,
    internal.trial_id(trial) AS trial_id
FROM internal.reusable
WHERE action_digest = $action AND identity = $identity
QUALIFY row_number() OVER (PARTITION BY scope ORDER BY seniority) = 1
ORDER BY scope
