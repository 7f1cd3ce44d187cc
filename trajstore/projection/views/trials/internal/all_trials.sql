-- Every trial, as internal.trial_rules resolved it.
SELECT
    run_id, run, trial, attempt, position, step, action, action_digest, env_params, env_digest, observation, metrics,
    extra, components, components_digest, exact, reward, status, error, cached, copy_of, copy_of_run, scope, cloudai_key,
    config, reward_function, path, job_id, node_info, job_state, nodes, gpu, elapsed_s, ended_at, measured_at,
    order_ns, order_within, settled, retracted, kept_from_cache,
    interim IS NOT NULL AS interim,
    coalesce(experiment, run) AS experiment,
    metric_names::VARCHAR[] AS metric_names,
    internal.job_key(scope, run_id, cloudai_key, internal.identity(action_digest, env_digest, components_digest)) AS job_key
FROM internal.records
WHERE run_id IS NOT NULL
