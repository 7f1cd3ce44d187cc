-- The history of every withdrawal and restoration.
SELECT
    make_timestamp(w.time_ns // 1000) AS made_at,  -- When, in UTC.
    w.run_id,  -- The run's id.
    r.run,  -- The run's name.
    internal.trial_id(w.trial) AS trial_id,  -- The trial's id; NULL for the whole run.
    w.undo,  -- True if this restored what was withdrawn.
    w.reason,  -- The reason given.
    w.author,  -- The login name of whoever did it.
    w.cache_only  -- True if only reuse was stopped, and the results stayed in the rankings.
FROM internal.withdrawals w
LEFT JOIN runs r USING (run_id)
