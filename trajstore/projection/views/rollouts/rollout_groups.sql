-- One row per group that was served or dropped. If some of a group's items complete sessions, only their rewards count.
-- The rewards of retracted items do not count.
SELECT
    run_id,  -- The id of the buffer's run.
    batch,  -- The batch in which the group left the buffer.
    any_value(instance)::JSON AS instance_id,  -- The group's id.
    any_value(state) AS state,  -- served, unacknowledged or dropped.
    any_value(reason) AS reason,  -- Why it was dropped.
    count(*) AS items,  -- How many items it has, retracted ones included.
    if(bool_or(completes), avg(usable) FILTER (completes), avg(usable)) AS mean_reward,  -- The mean of its finite rewards.
    if(bool_or(completes), var_pop(usable) FILTER (completes), var_pop(usable)) AS reward_variance,  -- The population variance of those rewards. At 0 the group gives no training signal.
    min(weight_version) AS weight_version,  -- The oldest weight version among its items.
    max(version - weight_version) AS staleness,  -- How many versions old that weight version was when the group left the buffer.
    greatest(moved_ns - max(time_ns), 0) / 1e9 AS waited_s,  -- The seconds from the arrival of its last item until the group left the buffer.
    make_timestamp(moved_ns // 1000) AS left_at,  -- When it left, in UTC.
    count(*) FILTER (withdrawn) AS retracted  -- How many of its items are withdrawn.
FROM (
    SELECT *, if(abs(reward) < 1e150 AND NOT withdrawn, reward, NULL) AS usable
    FROM (SELECT *, internal.is_retracted(i.run_id, 'rollout', i.key) AS withdrawn FROM internal.rollout_items i)
    WHERE moved_ns IS NOT NULL
)
GROUP BY run_id, batch, moved_ns
