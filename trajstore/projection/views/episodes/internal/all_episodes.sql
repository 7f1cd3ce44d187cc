-- The start of every episode, once. `roles` are the declared roles, and `number` orders episodes without a start time.
SELECT
    episode, run_id, roles_id, seed::HUGEINT AS seed, metadata, started_at, number, observation, info,
    coalesce(t.names, roles) AS roles
FROM (
    FROM internal.recorded_episodes
    LEFT JOIN (SELECT episode, observation, info FROM internal.env_steps WHERE position = -1) USING (episode)
    UNION ALL BY NAME
    SELECT episode, run_id, roles_id, seed, metadata, number, observation, info, roles
    FROM internal.ingested_steps
    WHERE position = -1
)
LEFT JOIN internal.role_tables t USING (roles_id)
