-- How often each role of each experiment took each action, the action's `share` of that role's accepted calls, and its
-- mean credited reward. An action that is a mapping is named by the roles table's `action_field`, or else by its
-- `action_type`, `type` or `name`. All arrays count as one action, and so do all real numbers.
CREATE MACRO action_mix(pattern) AS TABLE
SELECT
    experiment,
    agent,
    label AS action,
    count(*) AS calls,
    calls / sum(calls) OVER (PARTITION BY experiment, agent) AS share,
    avg(reward) FILTER (isfinite(reward)) AS mean_reward
FROM (
    SELECT experiment, agent, reward, internal.action_label(action, action_field) AS label
    FROM internal.all_steps JOIN internal.experiments(pattern) USING (run_id)
    WHERE position >= 0 AND rejection IS NULL AND action IS NOT NULL AND NOT internal.is_retracted_episode(run_id, episode)
)
GROUP BY experiment, agent, label
ORDER BY experiment, calls DESC, agent, label
