-- One row per buffer and weight version: the reward, and what became of the items.
SELECT
    run_id,  -- The id of the buffer's run.
    weight_version,  -- The version; NULL for items that give none.
    count(*) AS items,  -- How many trainable items this version produced.
    avg(reward) FILTER (abs(reward) < 1e150) AS mean_reward,  -- The mean of their finite rewards, dropped ones included.
    stddev_pop(reward) FILTER (abs(reward) < 1e150) AS reward_stddev,  -- The population standard deviation of those rewards.
    count(*) FILTER (state = 'served') AS served,  -- How many the trainer got.
    count(*) FILTER (state = 'dropped') AS dropped,  -- How many were dropped, for any reason.
    count(*) FILTER (state IN ('pending', 'unacknowledged')) AS backlog,  -- How many are still in the buffer.
    count(*) FILTER (reason IN ('stale', 'equal rewards')) / nullif(count(moved_ns), 0) AS share_filtered,  -- Of the items that left the buffer, the fraction dropped as stale or for equal rewards.
    avg(version - weight_version) FILTER (state = 'served') AS mean_staleness  -- How many versions old the served ones were.
FROM internal.rollout_items
WHERE state NOT IN ('untrainable', 'unreadable')
GROUP BY run_id, weight_version
