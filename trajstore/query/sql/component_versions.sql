-- These versions of a component, for `components history`.
FROM component_history WHERE component_id IN (SELECT unnest($ids::VARCHAR[])) ORDER BY registered_at
