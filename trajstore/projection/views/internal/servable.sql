-- The measurements that may stand in for a job: the good ones, and the failures for those who ask for them.
-- A job that was cancelled or lost its node says nothing about its settings. Earliest first is by `seniority`.
SELECT
    *,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    (order_ns, run_id, order_within, trial) AS seniority
FROM internal.all_trials
WHERE settled AND NOT cached AND NOT retracted AND NOT kept_from_cache AND CASE status
    WHEN 'ok' THEN true
    WHEN 'failed' THEN NOT regexp_matches(coalesce(job_state, ''), '^(CANCELLED|NODE_FAIL|BOOT_FAIL|PREEMPTED|DEADLINE|REVOKED)')
    ELSE false
END
