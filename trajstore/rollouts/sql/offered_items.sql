-- The items that await acknowledgement, in the order in which they were served.
SELECT i.batch, i.moved_ns, i.key, i.time_ns
FROM internal.rollout_items i
LEFT JOIN (
    SELECT time_ns AS moved_ns, keys FROM internal.moved_groups WHERE run_id = $run_id AND state = 'unacknowledged'
) m USING (moved_ns)
WHERE i.run_id = $run_id AND i.state = 'unacknowledged'
ORDER BY i.moved_ns, strpos(m.keys, i.key)
