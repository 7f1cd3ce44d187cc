-- One row per run: a CloudAI iteration folder, another result file, or a run recorded from Python.
SELECT
    run_id,  -- The run's unique id.
    run,  -- The readable name, which need not be unique.
    kind,  -- sweep for a run of trials; episodes; rollouts; or curve, for a run that has only values over time.
    scope,  -- Where the results may be reused; run:<run_id> means in this run only.
    scope_note,  -- Why the scope is limited to this run.
    source,  -- The file that the rows came from; NULL if they were recorded from Python.
    direction,  -- maximize or minimize: which rewards are best.
    make_timestamp(started_at // 1000) AS started_at,  -- When the run began, in UTC, where that is known.
    CASE WHEN len(list_filter(heartbeats, lambda beat: internal.is_alive(beat[1], beat[2]))) > 0 THEN 'running' ELSE last_state END AS state,  -- For a recorded run: running if any of its writers is running, or else the state of the last writer to open it (finished or presumed dead).
    retracted,  -- Whether the whole run is withdrawn.
    workload,  -- CloudAI's test template.
    system,  -- The system's name.
    metric_names,  -- The names of the observation's members.
    settings,  -- The fixed settings that the scope covers.
    space,  -- The candidate values of each swept parameter, from --config.
    space_size,  -- The number of combinations in the space.
    gpus_per_node,  -- The number of GPUs per node, from the system file in --config.
    experiment,  -- The experiment that it belongs to.
    tags,  -- Its tags, as a JSON object.
    note,  -- Its note.
    objectives  -- What it optimises, as a JSON list. Each has a name, a direction, and whether that is only assumed.
FROM internal.resolved_runs
