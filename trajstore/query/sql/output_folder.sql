-- The chosen trials of a run, each joined to the trial whose job produced its result: the trial itself or, for a cache
-- hit, the original.
WITH chosen AS MATERIALIZED (
    SELECT trial, attempt, position, cached, if(cached, copy_of, trial) AS original FROM internal.all_trials
    WHERE run_id = $run AND (step = $step OR internal.trial_id(trial) = $trial_id)
)
SELECT
    internal.trial_id(c.trial) AS trial_id, c.attempt, c.cached, o.run, o.step, o.path, o.job_id,
    -- Every place where the run's file has been read, latest first. The results may have been moved.
    (
        SELECT list(k.path ORDER BY k.time_ns DESC) FROM internal.checks k JOIN internal.files f USING (source)
        WHERE f.run_id = o.run_id
    ) AS files
FROM chosen c LEFT JOIN internal.all_trials o ON o.trial = c.original
ORDER BY c.attempt, c.position
