-- The CloudAI trial of the scope whose settings serve as the template for a requested job. A trial with the requested
-- identity is preferred.
SELECT
    cloudai_key AS job_key, config, action, coalesce(env_params, '{}'::JSON) AS env_params,
    reward_function, json_keys(metrics) AS metric_names
FROM internal.all_trials
WHERE scope = $scope AND cloudai_key IS NOT NULL AND config IS NOT NULL
ORDER BY internal.identity(action_digest, env_digest, components_digest) = $identity DESC, order_ns, order_within
LIMIT 1
