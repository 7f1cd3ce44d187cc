-- Each roles table once.
SELECT DISTINCT ON (roles_id) roles_id, spec, spec ->> 'action_field' AS action_field, json_keys(spec, '/roles') AS names
FROM internal.role_declarations
