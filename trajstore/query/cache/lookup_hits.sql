-- The trials that may answer a lookup, earliest first: those with the requested identity in any scope, and those that
-- ran one of the jobs in `$jobs`.
-- The reward is the one that a run with the reward function `$function` and the metrics `$names` would get.
SELECT
    run, step,
    internal.reward_as($function::VARCHAR, $names::VARCHAR[], reward, reward_function, metrics) AS reward,
    action,
    coalesce(env_params, '{}'::JSON) AS env_params,
    observation,
    metrics,
    0 AS samples,
    scope, identity, run_id, attempt, position,
    internal.trial_id(trial) AS trial_id,
    job_key, status, error, measured_at
FROM internal.servable
WHERE (action_digest = $action AND identity = $identity) OR list_contains($jobs::VARCHAR[], cloudai_key)
ORDER BY trial_order
