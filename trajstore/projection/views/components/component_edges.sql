-- One row per dependency of each version of a component.
SELECT
    component_id AS from_id,  -- The component that has the dependency.
    edge.id AS to_id,  -- The component that it depends on.
    name AS from_name,  -- The name of the component from_id.
    edge.name AS to_name,  -- The name of the component to_id.
    edge.attribute AS attribute,  -- The attribute that receives the dependency; in a spec, the dotted path of the reference.
    position  -- Its place among the component's dependencies, from 0.
FROM (
    SELECT component_id, name, unnest(edges) AS edge, unnest(range(len(edges))) AS position
    FROM (
        SELECT DISTINCT ON (component_id)
            component_id, name, dependencies::STRUCT(attribute VARCHAR, name VARCHAR, id VARCHAR)[] AS edges
        FROM internal.registrations
    )
)
