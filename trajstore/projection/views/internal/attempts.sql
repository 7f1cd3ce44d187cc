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
    coalesce(d.workload || '@' || coalesce(c.system, d.system) || ':' || d.settings_digest, 'run:' || v.run_id) AS scope,
    CASE
        WHEN regexp_matches(v.format, '^(optuna|ray|sb3|table)-') THEN 'the file does not say what was measured, or where'
        WHEN d.settings_digest IS NULL
            THEN coalesce(d.note, 'no test-run.toml gives the workload and its fixed arguments')
        WHEN coalesce(c.system, d.system) IS NULL
            THEN 'the results do not name one system; ingest again with --system NAME or --config DIR'
    END AS scope_note
FROM internal.versions v
LEFT JOIN internal.latest_descriptions d USING (source, generation, root)
LEFT JOIN internal.run_configs c USING (run_id)
