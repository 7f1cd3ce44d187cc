-- What is still in a buffer. The texts are joined last, so that those of served items are never held in memory.
SELECT DISTINCT ON (i.key) i.state, i.batch, i.moved_ns, w.*
FROM (SELECT * EXCLUDE (readable, run, state, batch, reason, moved_ns, version) FROM internal.rollout_writes) w
JOIN (
    SELECT run_id, key, time_ns, state, batch, moved_ns
    FROM internal.rollout_items
    WHERE run_id = $run_id AND state IN ('pending', 'unacknowledged') AND ($batch::VARCHAR IS NULL OR batch = $batch)
) i USING (run_id, key, time_ns)
LEFT JOIN (
    SELECT time_ns AS moved_ns, keys FROM internal.moved_groups WHERE run_id = $run_id AND state = 'unacknowledged'
) m USING (moved_ns)
ORDER BY i.moved_ns, strpos(m.keys, i.key), w.time_ns
