-- The calls of the chosen runs with the `reward` that the roles table `roles_json` would credit. A call that was
-- rejected, or that this table does not allow, earns 0. Any other call without a raw reward gets NULL.
-- Retracted episodes are left out.
CREATE MACRO rescored_steps(pattern, roles_json) AS TABLE
WITH given AS (
    SELECT if(json_type(roles_json::JSON, '$.roles') = 'OBJECT', roles_json::JSON, error('a roles table needs the key "roles"')) AS spec
)
SELECT
    internal.trial_id(s.episode) AS episode_id, s.position, s.step, s.agent, s.action, s.raw_reward,
    if(s.rejection IS NULL AND r.scale IS NOT NULL, internal.credit(s.raw_reward, r.scale, r.low, r.high), 0) AS reward,
    s.reward AS stored_reward,
    s.rejection IS NOT NULL AS rejected,
    r.scale IS NOT NULL AS allowed,
    s.run_id
FROM (SELECT s.*, spec ->> 'action_field' AS field FROM internal.all_steps s, given) s
SEMI JOIN internal.chosen_runs(pattern) c ON c.run_id = s.run_id
LEFT JOIN (SELECT r.* FROM given, internal.rules_of(spec) r) r
    ON r.role = s.agent AND r.action_name = internal.action_name(s.action, s.field)
WHERE s.position >= 0 AND NOT internal.is_retracted_episode(s.run_id, s.episode)
