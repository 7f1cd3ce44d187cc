-- The facts of one rollout.
SELECT
    uid, run, run_id, instance::JSON AS instance_id, reward, step, session AS session_id, weight_version, state, i.reason, batch,
    make_timestamp(time_ns // 1000) AS written_at,
    source,
    retracted,
    coalesce(
        (SELECT w.reason FROM internal.retracted_items w WHERE w.run_id = $run_id AND w.kind = 'rollout' AND w.key = $key),
        if(retracted, (SELECT arg_max_null(w.reason, w.time_ns) FROM internal.withdrawals w WHERE w.run_id = $run_id AND w.trial IS NULL), NULL)
    ) AS retraction_reason,
    coalesce(readable, item)::JSON AS item
FROM (SELECT *, internal.is_retracted(run_id, 'rollout', key) AS retracted FROM internal.rollout_items) i
WHERE i.run_id = $run_id AND i.key = $key
