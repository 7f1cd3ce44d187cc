-- For each agent that a run declares, one row for the agent itself and one per direct or indirect dependency.
WITH RECURSIVE
    edges AS MATERIALIZED (SELECT from_id, to_id FROM component_edges),
    reached(agent_id, component_id) AS (
        SELECT agent_id, agent_id FROM internal.declarations WHERE agent_id IS NOT NULL
        UNION
        SELECT agent_id, to_id FROM reached JOIN edges ON from_id = component_id
    )
FROM reached
