-- The ids last served to the present trainer, oldest first.
SELECT m.batch, w.instance
FROM (
    SELECT batch, time_ns, split_part(keys, ',', 1) AS key
    FROM internal.moved_groups
    WHERE run_id = $run_id AND state IN ('served', 'unacknowledged') AND time_ns > (
        SELECT coalesce(max(time_ns), 0) FROM internal.buffer_starts WHERE run_id = $run_id AND request IS NOT NULL
    )
    ORDER BY time_ns DESC
    LIMIT $most
) m
JOIN (SELECT key, instance FROM internal.rollout_writes WHERE run_id = $run_id AND instance IS NOT NULL) w USING (key)
ORDER BY m.time_ns
