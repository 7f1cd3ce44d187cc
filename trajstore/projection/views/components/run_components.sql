-- One row per run and component of its agent, including indirect dependencies.
SELECT
    run_id,  -- The run's id.
    run,  -- The run's name.
    component_id,  -- The version of the component that it used.
    name,  -- The component's name.
    component_id = agent_id AS is_agent,  -- Whether it is the agent itself.
    purpose,  -- The run's purpose.
    conflicting  -- As in agent_runs.
FROM agent_runs
JOIN internal.used_components USING (agent_id)
JOIN (SELECT DISTINCT component_id, name FROM internal.registrations) USING (component_id)
