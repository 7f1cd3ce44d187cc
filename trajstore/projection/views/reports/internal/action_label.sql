-- The label of an action in reports: its name or, if it has none, its kind.
CREATE MACRO internal.action_label(action, field) AS
    CASE
        WHEN starts_with(action, '{') THEN coalesce(
            action ->> internal.pointer(coalesce(field, 'action_type')), action ->> 'type', action ->> 'name', '(mapping)'
        )
        WHEN starts_with(action, '[') THEN '(array)'
        WHEN json_type(action) = 'DOUBLE' THEN '(number)'
        ELSE left(action ->> '$', 80)
    END
