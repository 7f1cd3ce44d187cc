-- One row per run of trials that was read from files, as its latest attempt describes it.
-- A mirror file is no run of its own unless it has more rows than were mirrored to it.
SELECT
    f.run_id, f.run, f.path, f.started_at, f.traits, f.experiment, f.setting, v.* EXCLUDE (source, kind),
    if(contains(f.traits, 'over-time') AND NOT contains(f.traits, 'one-trial'), 'curve', 'sweep') AS kind
FROM internal.files f
LEFT JOIN (
    FROM internal.attempts WHERE NOT outgrown QUALIFY attempt = max(attempt) OVER (PARTITION BY source)
) v USING (source)
LEFT JOIN (SELECT run_id, count(*) AS row_count FROM internal.mirrored GROUP BY run_id) m USING (run_id)
WHERE f.used AND f.has_trials AND (
    m.row_count IS NULL OR f.row_count > m.row_count OR f.run_id IN (SELECT run_id FROM internal.openings)
)
UNION ALL BY NAME
-- And one per run of episodes or curves, whose source is its log if it has one. A first observation alone is no run yet.
SELECT
    run_id,
    any_value(run) AS run,
    arg_max(path, (contains(traits, 'preferred'), path)) AS path,
    arg_max(traits, time_ns) AS traits,
    arg_max(experiment, time_ns) AS experiment,
    arg_max(setting, time_ns) AS setting,
    if(bool_and(kind = 'curves'), 'curve', 'episodes') AS kind
FROM internal.own_reads
WHERE kind <> 'trials'
    AND (kind <> 'curves' OR run_id NOT IN (SELECT run_id FROM internal.files WHERE has_trials))
GROUP BY run_id
