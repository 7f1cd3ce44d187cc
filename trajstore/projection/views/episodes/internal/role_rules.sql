-- One row per roles table, role and action that the role may take.
SELECT t.roles_id, r.* FROM internal.role_tables t, internal.rules_of(t.spec) r
