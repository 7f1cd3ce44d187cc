-- The name by which a roles table knows an action. The SQL twin of Roles.action_name.
CREATE MACRO internal.action_name(action, field) AS
    coalesce(if(field IS NOT NULL AND starts_with(action, '{'), action ->> internal.pointer(field), action ->> '$'), 'null')
