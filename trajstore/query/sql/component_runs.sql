-- The runs that used any of these components, for `components history`.
SELECT
    u.component_id, u.run_id, u.run, u.purpose, a.parent_run, count(e.steps) AS episodes,
    coalesce(sum(e.steps), 0)::BIGINT AS steps,
    avg(total_reward) FILTER (finished AND NOT isnan(total_reward)) AS mean_reward, a.hyperparameters
FROM run_components u JOIN agent_runs a USING (run_id) LEFT JOIN episodes e USING (run_id)
WHERE component_id IN (SELECT unnest($ids::VARCHAR[])) AND NOT u.conflicting
    AND run_id NOT IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only)
GROUP BY ALL ORDER BY min(a.started_at)
