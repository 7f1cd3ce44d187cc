-- The rule for `resolved_episodes`, but for the positions of internal.placed.
-- `roles` are the declared roles, and `number` orders episodes without a start time.
SELECT
    episode, run_id, n.run, false AS is_summed, started_at, number, roles_id, seed::HUGEINT AS seed, metadata, observation, info,
    coalesce(t.names, e.roles) AS roles,
    coalesce(s.steps, 0) AS steps,
    coalesce(s.total, 0) AS total_reward,
    total_reward / coalesce(len(coalesce(t.names, e.roles)), greatest(s.agents, 1)) AS joint_reward,
    coalesce(s.terminated, false) AS terminated,
    coalesce(s.truncated, false) AS truncated,
    coalesce(s.finished, false) AS finished
FROM (
    FROM internal.recorded_episodes
    LEFT JOIN (SELECT episode, observation, info FROM internal.env_steps WHERE position = -1 AND batch IS NOT NULL) USING (episode)
    UNION ALL BY NAME
    SELECT episode, run_id, roles_id, seed, metadata, number, observation, info, roles
    FROM internal.ingested_steps
    WHERE position = -1
) e
LEFT JOIN internal.role_tables t USING (roles_id)
LEFT JOIN internal.run_names n USING (run_id)
LEFT JOIN (
    SELECT
        episode,
        max(step) AS steps,
        sum(reward) AS total,
        count(DISTINCT agent) AS agents,
        bool_or(ends AND terminated) AS terminated,
        bool_or(ends AND truncated) AS truncated,
        bool_or(ends) AS finished
    FROM internal.all_steps
    GROUP BY episode
) s USING (episode)
UNION ALL BY NAME
FROM internal.summed_episodes
