-- The table that `components list` prints.
SELECT
    left(component_id, 12) AS id, name, class_name, version,
    CASE WHEN resolved THEN 'reference, resolved' WHEN NOT resolved THEN 'reference, unresolved'
        ELSE kind END AS kind,
    date_trunc('second', registered_at) AS registered_at
FROM components ORDER BY name, components.registered_at
