-- One row per rollout, with its messages as a list.
SELECT
    run_id, run, uid, key, step, time_ns,
    internal.is_retracted(run_id, 'rollout', key) AS retracted,
    json_extract(coalesce(readable, item), '$.messages[*]') AS chat
FROM internal.rollout_items
