-- The measurements that may stand in for a job, whatever their status. Earliest first is by `seniority`.
SELECT
    *,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    (order_ns, run_id, order_within, trial) AS seniority
FROM internal.all_trials
WHERE settled AND NOT cached AND NOT retracted AND NOT kept_from_cache
