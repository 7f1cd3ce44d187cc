-- The totals of a run of rollouts. Retracted ones are in the first two counts only.
SELECT
    count(*) AS rollouts,
    nullif(count(*) FILTER (retracted), 0) AS retracted_rollouts,
    nullif(count(DISTINCT instance_id) FILTER (NOT retracted), 0) AS group_ids,
    histogram(state) FILTER (NOT retracted) AS states,
    avg(reward) FILTER (NOT retracted AND abs(reward) < 1e150) AS mean_reward
FROM rollouts
WHERE run_id = ?
