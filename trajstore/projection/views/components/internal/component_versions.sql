-- Every component once, as it was last registered.
SELECT * REPLACE (coalesce(kind, 'typed') AS kind), min(time_ns) OVER (PARTITION BY component_id) AS first_ns
FROM internal.registrations
QUALIFY row_number() OVER (PARTITION BY component_id ORDER BY time_ns DESC, manifest) = 1
