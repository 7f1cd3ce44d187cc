-- The items with these times and states. The texts of other items are never held in memory.
SELECT * EXCLUDE (readable, run, state, batch, reason, moved_ns, version)
FROM internal.rollout_writes
WHERE run_id = $run_id AND list_contains($states::JSON::VARCHAR[], state) AND time_ns IN (SELECT unnest($times::JSON::BIGINT[]))
