-- One row per value that was logged over the course of a training, from Python or in a file. A value that was logged
-- twice at one step has two rows.
SELECT
    run_id,  -- The id of its run.
    run,  -- The name of its run.
    experiment,  -- The name of its experiment.
    name,  -- What was measured.
    step,  -- The training's step, or the iteration.
    value,  -- It can be NaN or infinite.
    make_timestamp(time_ns // 1000) AS time,  -- When it was logged, in UTC, where that is known.
    trial,  -- For an intermediate value of one of the run's trials, that trial's step.
    retracted OR withdrawn AS retracted  -- Whether its run is withdrawn, or the trial that it comes from.
FROM (
    SELECT run_id, name, step, value, time_ns, NULL::BIGINT AS trial, false AS withdrawn FROM internal.logged_values
    UNION ALL
    SELECT heir, name, step, value, time_ns, NULL, false FROM internal.logged_values JOIN internal.heirs USING (run_id)
    UNION ALL
    SELECT run_id, key, step, internal.curve_value(value), time_ns, NULL, retracted
    FROM (SELECT *, unnest(map_entries(TRY_CAST(point AS MAP(VARCHAR, JSON))), recursive := true) FROM internal.curve_lines)
    WHERE list_contains(tabled, key) IS NOT TRUE
    UNION ALL
    SELECT run_id, 'intermediate_value', TRY_CAST(key AS BIGINT), internal.curve_value(value), NULL, step, retracted
    FROM (
        SELECT run_id, step, retracted, unnest(map_entries(TRY_CAST(extra -> 'intermediate_values' AS MAP(VARCHAR, JSON))), recursive := true)
        FROM internal.records
        WHERE trial IS NOT NULL AND contains(extra, 'intermediate_values')
    )
)
JOIN (SELECT run_id, run, experiment, retracted FROM internal.resolved_runs) USING (run_id)
WHERE value IS NOT NULL AND step IS NOT NULL
