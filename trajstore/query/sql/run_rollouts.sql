SELECT run_id, count(*) AS rollouts, max(reward) FILTER (NOT retracted AND NOT isnan(reward)) AS best_reward
FROM rollouts
GROUP BY run_id
