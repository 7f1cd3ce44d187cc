-- One row per run: a CloudAI iteration folder, another result file, or a run recorded from Python.
SELECT
    run_id,  -- The run's unique id.
    coalesce(r.run, i.run) AS run,  -- The readable name, which need not be unique.
    coalesce(r.kind, i.kind) AS kind,  -- sweep for a run of trials, or episodes.
    coalesce(r.scope, i.scope, 'run:' || run_id) AS scope,  -- Where the results may be reused; run:<run_id> means in this run only.
    CASE
        WHEN r.scope IS NULL AND i.run_id IS NULL
            THEN 'an earlier trajstore recorded it without the settings of its jobs; ingest its folder'
        WHEN r.scope IS NULL THEN i.scope_note
        WHEN r.scope = 'run:' || run_id AND r.kind = 'sweep' THEN 'it was recorded without a scope'
    END AS scope_note,  -- Why the scope is limited to this run.
    if(r.kind = 'episodes', NULL, i.path) AS source,  -- The file that the rows came from; NULL if they were recorded from Python.
    coalesce(r.direction, c.direction, 'maximize') AS direction,  -- maximize or minimize: which rewards are best.
    make_timestamp(coalesce(r.started_at, i.started_at) // 1000) AS started_at,  -- When the run began, in UTC, where that is known.
    w.state,  -- For a recorded run: running if any of its writers is running, or else the state of the last writer to open it (finished or presumed dead).
    run_id IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only) AS retracted,  -- Whether the whole run is withdrawn.
    i.workload,  -- CloudAI's test template.
    coalesce(c.system, i.system) AS system,  -- The system's name.
    i.metric_names,  -- The names of the observation's members.
    i.settings,  -- The fixed settings that the scope covers.
    c.space,  -- The candidate values of each swept parameter, from --config.
    c.space_size,  -- The number of combinations in the space.
    c.gpus_per_node  -- The number of GPUs per node, from the system file in --config.
FROM internal.ingested_runs i
FULL JOIN (
    SELECT * REPLACE (if(run_id IN (SELECT run_id FROM internal.recordings WHERE outdated), NULL, scope) AS scope)
    FROM internal.recorded_runs
) r USING (run_id)
LEFT JOIN (
    SELECT run_id, arg_max(state, (state = 'running', opened_at)) AS state FROM internal.run_writers GROUP BY run_id
) w USING (run_id)
LEFT JOIN internal.run_configs c USING (run_id)
