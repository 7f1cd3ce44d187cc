SELECT
    run_id,
    count(*) AS episodes,
    sum(steps)::BIGINT AS steps,
    max(joint_reward) FILTER (finished AND NOT retracted AND NOT isnan(joint_reward)) AS best_reward
FROM episodes
GROUP BY run_id
