-- The trials that a cache may return, each an independent measurement. Earliest first is by `seniority`.
SELECT
    *,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    (order_ns, run_id, order_within, trial) AS seniority
FROM internal.all_trials
WHERE status = 'ok' AND settled AND NOT cached AND NOT retracted
