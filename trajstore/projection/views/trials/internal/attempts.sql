-- Each version of a file with what its sidecars and the user's configuration say, and the scope that follows.
SELECT
    v.source, v.generation, v.root, v.outgrown, v.attempt, v.kind,
    d.source IS NOT NULL AS described,
    d.workload,
    d.metric_names::VARCHAR[] AS metric_names,
    d.failure_value,
    d.env_declared OR c.env_declared AS env_declared,
    d.slurm,
    d.settings,
    d.bad_lines,
    coalesce(c.system, d.system) AS system,
    d.reward_function,
    d.job_source,
    c.system AS given_system,
    coalesce(c.labels, '') AS labels,
    -- What --config says in place of a missing job script. A standalone job needs none; NULL if one is needed.
    if(d.slurm OR (c.job_settings ->> 'cloudai.system.scheduler') <> 'slurm', c.job_settings::VARCHAR, '{}') AS stand_in,
    coalesce(
        d.workload || '@' || coalesce(c.system, d.system) || ':' || CASE
            WHEN d.job_source = 'script' OR (d.job_source = 'definition' AND stand_in = '{}') THEN d.settings_digest
            WHEN d.job_source = 'definition' THEN left(md5(d.settings_digest || stand_in), 20)
        END || if(c.labels <> '', '+' || c.labels, ''),
        'run:' || v.run_id
    ) AS scope,
    CASE
        WHEN NOT contains(v.traits, 'jobs') THEN 'the file does not say what was measured, or where'
        WHEN d.settings_digest IS NULL
            THEN coalesce(d.note, 'no test-run.toml gives the workload and its fixed arguments')
        WHEN d.job_source IS NULL
            THEN 'an earlier trajstore stored it without the settings of its jobs; ingest its folder again'
        WHEN d.job_source = 'definition' AND stand_in IS NULL
            THEN 'the results have no job script (cloudai_sbatch_script.sh); ingest again with it, or with --config DIR'
        WHEN coalesce(c.system, d.system) IS NULL
            THEN 'the results do not name one system; ingest again with --system NAME or --config DIR'
    END AS scope_note
FROM internal.versions v
LEFT JOIN internal.latest_descriptions d USING (source, generation, root)
LEFT JOIN internal.run_configs c USING (run_id)
