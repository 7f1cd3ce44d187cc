-- The rule for `env_steps`: every call of every episode, with its credited reward.
-- A call that was read from a file has no batch. If there is no roles table or no raw reward, the credited reward given
-- in the file is used.
SELECT
    s.* EXCLUDE (roles_id, credited),
    t.action_field,
    t.roles_id IS NULL OR r.scale IS NOT NULL AS allowed,
    CASE
        WHEN s.rejection IS NOT NULL THEN 0
        WHEN t.roles_id IS NULL OR s.raw_reward IS NULL THEN coalesce(s.credited, s.raw_reward)
        WHEN NOT allowed THEN 0
        ELSE internal.credit(s.raw_reward, r.scale, r.low, r.high)
    END AS reward
FROM (
    SELECT
        episode, position, step, agent, action, observation, raw_reward, terminated, truncated, ends, rejection, info, batch,
        e.run_id, e.roles_id
    FROM internal.env_steps LEFT JOIN internal.recorded_episodes e USING (episode)
    WHERE batch IS NOT NULL
    UNION ALL BY NAME
    SELECT * EXCLUDE (number, seed, roles, metadata) FROM internal.ingested_steps
) s
LEFT JOIN internal.role_tables t ON t.roles_id = s.roles_id
LEFT JOIN internal.role_rules r
    ON r.roles_id = s.roles_id AND r.role = s.agent
    AND r.action_name = if(s.roles_id IS NULL, NULL, internal.action_name(s.action, t.action_field))
