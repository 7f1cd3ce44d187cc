-- One row per run recorded from Python. If two processes create a run at once, the earlier one's settings apply.
SELECT
    run_id,
    any_value(run) AS run,
    arg_min(kind, time_ns) AS kind,
    arg_min(scope, time_ns) AS scope,
    arg_min(direction, time_ns) AS direction,
    min(time_ns) AS started_at
FROM internal.openings
WHERE kind <> 'curve'  -- Values can be logged to a run of any kind, so that settles nothing about it.
GROUP BY run_id
