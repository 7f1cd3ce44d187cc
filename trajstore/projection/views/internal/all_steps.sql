-- Every call of every episode, with its credit. Position -1 holds the first observation.
SELECT
    s.*,
    e.run_id,
    CASE
        WHEN s.rejection IS NOT NULL THEN 0
        WHEN e.roles_id IS NULL THEN s.raw_reward
        ELSE internal.credit(s.raw_reward, r.scale, r.low, r.high)
    END AS reward
FROM internal.env_steps s
JOIN internal.all_episodes e USING (episode)
LEFT JOIN internal.role_tables t USING (roles_id)
LEFT JOIN internal.role_rules r
    ON r.roles_id = e.roles_id AND r.role = s.agent
    AND r.action_name = if(e.roles_id IS NULL, NULL, internal.action_name(s.action, t.action_field))
