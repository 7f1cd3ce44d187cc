-- Each role or agent of each experiment: its calls, and its return per episode. Unfinished episodes count with what they
-- have earned so far. Retracted episodes and returns that are not finite are left out.
CREATE MACRO role_returns(pattern) AS TABLE
SELECT
    experiment,
    agent,
    count(*) AS episodes,
    sum(steps)::BIGINT AS steps,
    sum(rejected_calls)::BIGINT AS rejected_calls,
    avg(credited_return) FILTER (isfinite(credited_return)) AS mean_return,
    min(credited_return) FILTER (isfinite(credited_return)) AS lowest,
    max(credited_return) FILTER (isfinite(credited_return)) AS highest,
    avg(raw_return) FILTER (isfinite(raw_return)) AS mean_raw_return
FROM agent_returns JOIN internal.experiments(pattern) USING (run_id)
WHERE NOT internal.is_retracted(run_id, 'episode', episode_id)
GROUP BY experiment, agent
ORDER BY experiment, agent
