-- One row per roles table, role and action that the role may take.
SELECT
    roles_id,
    role.key AS role,
    rule.key AS action_name,
    coalesce((rule.value ->> 'scale')::DOUBLE, 1) AS scale,
    (rule.value ->> 'min')::DOUBLE AS low,
    (rule.value ->> 'max')::DOUBLE AS high
FROM internal.role_tables, json_each(spec, '$.roles') role, json_each(role.value) rule
