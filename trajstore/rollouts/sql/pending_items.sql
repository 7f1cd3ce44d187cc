SELECT key, time_ns
FROM internal.rollout_items
WHERE run_id = $run_id AND state = 'pending' AND ($batch::VARCHAR IS NULL OR batch = $batch)
