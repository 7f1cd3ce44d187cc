-- One row per run and process that opened it.
SELECT
    o.run_id,
    o.opened_at,
    s.* EXCLUDE (writer),
    CASE
        WHEN s.finished THEN 'finished'
        WHEN internal.is_alive(s.last_seen, s.alive_until) THEN 'running'
        ELSE 'presumed dead'
    END AS state
FROM (SELECT run_id, writer, min(time_ns) AS opened_at FROM internal.openings GROUP BY ALL) o
JOIN (
    SELECT
        writer,
        any_value(host) AS host,
        any_value(pid) AS pid,
        any_value(process) AS process,
        max(time_ns) AS last_seen,
        max(alive_until) AS alive_until,
        bool_or(finished) AS finished
    FROM internal.sightings
    GROUP BY writer
) s USING (writer)
