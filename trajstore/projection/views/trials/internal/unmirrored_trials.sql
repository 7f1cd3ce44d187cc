-- The ingested trials, except those that a recorded run wrote to its mirror file.
SELECT i.* EXCLUDE (job_system, job_settings), NULL::VARCHAR AS copy_of_run
FROM internal.ingested_trials i
ANTI JOIN internal.mirrored m
    ON i.step = m.step AND i.run_id = m.run_id AND i.action_digest = coalesce(m.action_digest, i.action_digest)
    AND i.reward IS NOT DISTINCT FROM m.reward
