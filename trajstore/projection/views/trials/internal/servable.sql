-- The measurements that may stand in for a job: the good ones, and the failures for those who ask for them.
-- A job that was cancelled, lost its node or was a dry run says nothing about its settings. Earliest first is by `seniority`.
SELECT
    *,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    (order_ns, run_id, order_within, trial) AS seniority
FROM internal.all_trials
WHERE settled AND NOT cached AND NOT retracted AND NOT kept_from_cache AND CASE status
    WHEN 'ok' THEN true
    WHEN 'failed' THEN coalesce(job_state, 'FAILED') IN ('FAILED', 'COMPLETED', 'OUT_OF_MEMORY', 'TIMEOUT')
    ELSE false
END
