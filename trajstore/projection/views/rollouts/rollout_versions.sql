-- One row per buffer and weight version: the reward, and what became of the items. Retracted items are counted in the
-- last two columns and in no other.
SELECT
    run_id,  -- The id of the buffer's run.
    weight_version,  -- The version; NULL for items that give none.
    count(*) FILTER (kept) AS items,  -- How many trainable items this version produced.
    avg(reward) FILTER (kept AND abs(reward) < 1e150) AS mean_reward,  -- The mean of their finite rewards, dropped ones included.
    stddev_pop(reward) FILTER (kept AND abs(reward) < 1e150) AS reward_stddev,  -- The population standard deviation of those rewards.
    count(*) FILTER (kept AND state = 'served') AS served,  -- How many the trainer got.
    count(*) FILTER (kept AND state = 'dropped') AS dropped,  -- How many were dropped, for any reason.
    count(*) FILTER (kept AND state IN ('pending', 'unacknowledged')) AS backlog,  -- How many are still in the buffer.
    count(*) FILTER (kept AND reason IN ('stale', 'equal rewards')) / nullif(count(moved_ns) FILTER (kept), 0) AS share_filtered,  -- Of the items that left the buffer, the fraction dropped as stale or for equal rewards.
    avg(version - weight_version) FILTER (kept AND state = 'served') AS mean_staleness,  -- How many versions old the served ones were.
    count(*) FILTER (NOT kept) AS retracted,  -- How many further items are withdrawn.
    count(*) FILTER (NOT kept AND state IN ('served', 'unacknowledged')) AS retracted_served  -- How many of those had been sent to the trainer.
FROM (SELECT *, NOT internal.is_retracted(i.run_id, 'rollout', i.key) AS kept FROM internal.rollout_items i)
WHERE state NOT IN ('untrainable', 'unreadable')
GROUP BY run_id, weight_version
