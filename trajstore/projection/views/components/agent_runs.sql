-- One row per run that names an agent, hyperparameters, a purpose, a parent or backing files.
SELECT
    d.run_id,  -- The run's id.
    n.run,  -- The run's name.
    agent_id,  -- The id of its agent's root component.
    c.name AS agent,  -- That component's name.
    hyperparameters,  -- The hyperparameters, as given.
    purpose,  -- learn or evaluate.
    parent_id AS parent_run_id,  -- The id of the run that it continues or evaluates.
    p.run AS parent_run,  -- That run's name.
    files AS backing_files,  -- A list with each file's name, path, size and hash (SHA-256), when the run began.
    code,  -- Hashes of the local modules that the agent imports, and what its references resolved to.
    conflicting,  -- Whether concurrent writers started the run with different agents or settings. If so, component histories leave it out.
    make_timestamp(time_ns // 1000) AS started_at  -- When it was declared, in UTC.
FROM (
    SELECT *, min(setup) OVER whole != max(setup) OVER whole AS conflicting
    FROM internal.declarations
    WINDOW whole AS (PARTITION BY run_id)
    QUALIFY row_number() OVER (whole ORDER BY time_ns, setup) = 1
) d
JOIN internal.run_names n USING (run_id)
LEFT JOIN internal.run_names p ON p.run_id = parent_id
LEFT JOIN (SELECT DISTINCT component_id, name FROM internal.registrations) c ON component_id = agent_id
