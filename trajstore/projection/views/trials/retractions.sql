-- The history of every withdrawal and restoration. A row without a trial_id, episode_id or uid is about the whole run.
SELECT
    make_timestamp(w.time_ns // 1000) AS made_at,  -- When, in UTC.
    w.run_id,  -- The run's id.
    r.run,  -- The run's name.
    internal.trial_id(w.trial) AS trial_id,  -- The trial's id, if it is about a trial.
    w.undo,  -- True if this restored what was withdrawn.
    w.reason,  -- The reason given.
    w.author,  -- The login name of whoever did it.
    w.cache_only,  -- True if only reuse was stopped, and the results stayed in the rankings.
    if(w.kind = 'episode', w.key, NULL) AS episode_id,  -- The episode's id, if it is about an episode.
    i.uid,  -- The rollout's uid, if it is about a rollout.
    coalesce(w.kind, if(w.trial IS NULL, 'run', 'trial')) AS kind  -- run, trial, episode or rollout.
FROM (FROM internal.withdrawals UNION ALL BY NAME SELECT *, false AS cache_only FROM internal.item_withdrawals) w
LEFT JOIN runs r USING (run_id)
LEFT JOIN (SELECT run_id, key, uid FROM internal.rollout_items) i ON i.run_id = w.run_id AND i.key = w.key
