-- The rule for `rollout_writes`: each item's latest content, and the state of the last group in which it left the buffer.
SELECT
    w.* EXCLUDE (run, state, batch, reason, moved_ns, version),
    r.run,
    CASE
        WHEN m.state <> 'requeued' THEN m.state
        WHEN w.problem IS NOT NULL THEN 'unreadable'
        WHEN NOT w.trainable AND w.digest IS NULL THEN 'recorded'  -- It is no row of a database, and is never served.
        WHEN NOT w.trainable THEN 'untrainable'
        ELSE 'pending'
    END AS state,
    m.batch,
    if(m.state = 'dropped', m.reason, w.problem) AS reason,
    if(m.state = 'requeued', NULL, m.time_ns) AS moved_ns,
    if(m.state = 'requeued', NULL, m.version) AS version
FROM (SELECT DISTINCT ON (run_id, key) * FROM internal.rollout_writes ORDER BY time_ns DESC) w
LEFT JOIN (
    SELECT DISTINCT ON (run_id, key) *
    FROM (SELECT * EXCLUDE (keys), unnest(string_split(keys, ',')) AS key FROM internal.moved_groups)
    ORDER BY state = 'requeued', time_ns DESC
) m USING (run_id, key)
LEFT JOIN internal.recorded_runs r USING (run_id)
