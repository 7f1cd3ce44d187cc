-- One row per role and action of a roles table, given as JSON.
CREATE MACRO internal.rules_of(spec) AS TABLE
SELECT
    role.key AS role,
    rule.key AS action_name,
    coalesce((rule.value ->> 'scale')::DOUBLE, 1) AS scale,
    (rule.value ->> 'min')::DOUBLE AS low,
    (rule.value ->> 'max')::DOUBLE AS high
FROM json_each(spec, '$.roles') role, json_each(role.value) rule
