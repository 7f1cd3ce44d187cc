-- Each agent that a run names, with itself and every component that it reaches.
WITH RECURSIVE
    edges AS MATERIALIZED (SELECT from_id, to_id FROM component_edges),
    reached(agent_id, component_id) AS (
        SELECT agent_id, agent_id FROM internal.declarations WHERE agent_id IS NOT NULL
        UNION
        SELECT agent_id, to_id FROM reached JOIN edges ON from_id = component_id
    )
FROM reached
