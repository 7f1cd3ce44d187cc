-- One row per recorded run and process that opened it.
SELECT
    w.run_id,  -- The run's id.
    r.run,  -- The run's name.
    w.host,  -- The process's host.
    w.pid,  -- Its process id.
    w.state,  -- running, finished, or presumed dead after three missed heartbeats or one in the future.
    make_timestamp(w.opened_at // 1000) AS opened_at,  -- When it opened the run, in UTC.
    make_timestamp(w.last_seen // 1000) AS last_seen  -- The time of its last heartbeat, in UTC.
FROM internal.run_writers w
JOIN internal.recorded_runs r USING (run_id)
