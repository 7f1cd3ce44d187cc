-- Trials recorded from Python, with the columns of internal.ingested_trials that they have.
SELECT
    * EXCLUDE (time_ns),
    1 AS attempt,
    row_number() OVER (PARTITION BY run_id ORDER BY time_ns, trial) - 1 AS position,
    time_ns AS ended_at,
    time_ns AS measured_at,
    time_ns AS order_ns,
    0 AS order_within
FROM internal.recordings
