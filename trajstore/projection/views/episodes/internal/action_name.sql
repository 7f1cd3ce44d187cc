-- The name under which a roles table lists an action. The SQL equivalent of Roles.action_name.
CREATE MACRO internal.action_name(action, field) AS
    coalesce(if(field IS NOT NULL AND starts_with(action, '{'), action ->> internal.pointer(field), action ->> '$'), 'null')
