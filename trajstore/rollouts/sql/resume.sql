SELECT
    arg_max(group_size, time_ns),
    arg_max(settings, time_ns)::VARCHAR,
    trainer.request::VARCHAR,
    trainer.ns,
    greatest(
        (
            SELECT max(weight_version) FROM internal.rollout_writes
            -- If the trainer names its job, the buffer tells that job's rows from the others.
            WHERE run_id = $run_id AND time_ns > trainer.ns AND NOT (trainer.names_job AND digest IS NOT NULL)
        ),
        (SELECT max(version) FROM internal.rollout_moves WHERE run_id = $run_id AND time_ns > trainer.ns)
    ),
    (SELECT arg_max(batch, time_ns) FROM internal.batch_marks WHERE run_id = $run_id AND mark = 'acknowledged')
FROM (
    -- A trainer that resumes from a checkpoint counts versions anew.
    SELECT
        coalesce(max(time_ns), 0) AS ns,
        arg_max(request, time_ns) AS request,
        (arg_max(request, time_ns) ->> 'job_session') IS NOT NULL AS names_job
    FROM internal.buffer_starts
    WHERE run_id = $run_id AND request IS NOT NULL
) trainer
LEFT JOIN internal.buffer_starts ON run_id = $run_id
GROUP BY trainer.ns, trainer.request, trainer.names_job
