-- The failed trials that may answer for a job, for those who ask for that. A job that was cancelled or lost its node
-- says nothing about its configuration.
SELECT {columns}
FROM internal.servable
WHERE status = 'failed' AND {condition}
    AND NOT regexp_matches(coalesce(job_state, ''), '^(CANCELLED|NODE_FAIL|BOOT_FAIL|PREEMPTED|DEADLINE|REVOKED)')
ORDER BY seniority
