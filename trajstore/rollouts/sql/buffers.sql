SELECT
    r.run,
    s.group_size,
    count(i.key) AS items,
    count(*) FILTER (i.state = 'pending' AND NOT i.retracted) AS pending,
    count(*) FILTER (i.state = 'unacknowledged') AS unacknowledged,
    count(*) FILTER (i.state = 'served') AS served,
    count(*) FILTER (i.state = 'dropped') AS dropped,
    count(*) FILTER (i.state IN ('untrainable', 'unreadable')) AS unusable,
    count(*) FILTER (i.retracted) AS retracted,
    max(i.weight_version) AS weight_version,
    r.run_id
FROM internal.recorded_runs r
LEFT JOIN (SELECT *, internal.is_retracted(run_id, 'rollout', key) AS retracted FROM internal.rollout_items) i USING (run_id)
LEFT JOIN (SELECT run_id, arg_max(group_size, time_ns) AS group_size FROM internal.buffer_starts GROUP BY run_id) s USING (run_id)
WHERE r.kind = 'rollouts'
GROUP BY r.run, r.run_id, r.started_at, s.group_size
ORDER BY r.started_at
