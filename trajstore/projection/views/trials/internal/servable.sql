-- The measurements that may be reused instead of running a job: successful trials, and failed ones for callers that ask
-- for failures. A job that was cancelled, lost its node or was a dry run is left out, because its failure says nothing
-- about its settings. Sorting by `trial_order` puts the earliest trial first.
SELECT
    *,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    (order_ns, run_id, order_within, trial) AS trial_order
FROM internal.all_trials
WHERE settled AND NOT cached AND NOT retracted AND NOT kept_from_cache AND CASE status
    WHEN 'ok' THEN true
    WHEN 'failed' THEN coalesce(job_state, 'FAILED') IN ('FAILED', 'COMPLETED', 'OUT_OF_MEMORY', 'TIMEOUT')
    ELSE false
END
