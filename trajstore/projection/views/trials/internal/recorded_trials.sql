-- The trials recorded from Python. Their columns are named like those of internal.ingested_trials, where both apply.
SELECT
    r.* EXCLUDE (time_ns, measured_ns, outdated, scope, job_key, config, reward_function, path, job_id, node_info, nodes),
    coalesce(c.scope, r.scope) AS scope,
    coalesce(c.job_key, r.job_key) AS cloudai_key,
    coalesce(c.config, r.config) AS cloudai_config,
    coalesce(c.reward_function, r.reward_function) AS reward_function,
    coalesce(c.path, r.path) AS path,
    coalesce(c.job_id, r.job_id) AS job_id,
    coalesce(c.node_info, r.node_info) AS node_info,
    coalesce(c.nodes, r.nodes) AS nodes,
    trial AS chain,
    NULL::VARCHAR[] AS metric_names,
    1 AS attempt,
    row_number() OVER (PARTITION BY run_id ORDER BY time_ns, trial) - 1 AS position,
    coalesce(measured_ns, time_ns) AS ended_at,
    coalesce(measured_ns, time_ns) AS measured_at,
    time_ns AS order_ns,
    0 AS order_within
FROM internal.recordings r
LEFT JOIN (
    SELECT * EXCLUDE (time_ns) FROM internal.completions
    QUALIFY row_number() OVER (PARTITION BY trial ORDER BY time_ns DESC) = 1
) c USING (trial)
