-- One row per group that was served or dropped. Where items complete sessions, only their rewards count.
SELECT
    run_id,  -- The id of the buffer's run.
    batch,  -- The batch that it left in.
    any_value(instance)::JSON AS instance_id,  -- The group's id.
    any_value(state) AS state,  -- served, unacknowledged or dropped.
    any_value(reason) AS reason,  -- Why it was dropped.
    count(*) AS items,  -- How many items it has.
    if(bool_or(completes), avg(usable) FILTER (completes), avg(usable)) AS mean_reward,  -- The mean of its finite rewards.
    if(bool_or(completes), var_pop(usable) FILTER (completes), var_pop(usable)) AS reward_variance,  -- Their population variance; at 0 the group teaches nothing.
    min(weight_version) AS weight_version,  -- The oldest version among its items.
    max(version - weight_version) AS staleness,  -- How many versions old that was when it left.
    greatest(moved_ns - max(time_ns), 0) / 1e9 AS waited_s,  -- The seconds from its last item to its leaving.
    make_timestamp(moved_ns // 1000) AS left_at  -- When it left, in UTC.
FROM (SELECT *, if(abs(reward) < 1e150, reward, NULL) AS usable FROM internal.rollout_items WHERE moved_ns IS NOT NULL)
GROUP BY run_id, batch, moved_ns
