SELECT greatest(
    (SELECT max(time_ns) FROM internal.rollout_writes WHERE run_id = $run_id),
    (SELECT max(time_ns) FROM internal.rollout_moves WHERE run_id = $run_id),
    (SELECT max(time_ns) FROM internal.batch_marks WHERE run_id = $run_id),
    (SELECT max(time_ns) FROM internal.buffer_starts WHERE run_id = $run_id)
)
