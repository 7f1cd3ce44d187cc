-- One row per run: a CloudAI iteration folder, another result file, or a run recorded from Python.
SELECT
    f.run_id,  -- The run's unique id.
    f.run,  -- The readable name, which need not be unique.
    'sweep' AS kind,  -- What the run holds: a sweep has trials.
    coalesce(v.scope, 'run:' || f.run_id) AS scope,  -- Where the results may be reused; run:<run_id> means in this run alone.
    v.scope_note,  -- Why the scope is the run alone.
    f.path AS source,  -- The file that the trials came from.
    'maximize' AS direction,  -- maximize or minimize: which rewards are best.
    make_timestamp(f.started_at // 1000) AS started_at,  -- When the run began, in UTC, where that is known.
    v.workload,  -- CloudAI's test template.
    v.system,  -- The system's name.
    v.metric_names,  -- The names of the observation's members.
    v.settings,  -- The fixed settings that the scope covers.
    c.space,  -- The candidates of each swept parameter, from --config.
    c.space_size,  -- The number of combinations in the space.
    c.gpus_per_node  -- From the system file in --config.
FROM internal.files f
LEFT JOIN (
    FROM internal.attempts WHERE NOT outgrown QUALIFY attempt = max(attempt) OVER (PARTITION BY source)
) v USING (source)
LEFT JOIN internal.run_configs c USING (run_id)
WHERE f.used
