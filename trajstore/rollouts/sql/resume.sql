SELECT
    arg_max(group_size, time_ns),
    arg_max(settings, time_ns)::VARCHAR,
    greatest(
        (SELECT max(weight_version) FROM internal.rollout_writes WHERE run_id = $run_id AND time_ns > since.ns),
        (SELECT max(version) FROM internal.rollout_moves WHERE run_id = $run_id AND time_ns > since.ns)
    ),
    (SELECT arg_max(batch, time_ns) FROM internal.batch_marks WHERE run_id = $run_id AND mark = 'acknowledged')
FROM (
    -- A trainer that resumes from a checkpoint counts versions anew.
    SELECT coalesce(max(time_ns), 0) AS ns FROM internal.buffer_starts WHERE run_id = $run_id AND request IS NOT NULL
) since
LEFT JOIN internal.buffer_starts ON run_id = $run_id
GROUP BY since.ns
