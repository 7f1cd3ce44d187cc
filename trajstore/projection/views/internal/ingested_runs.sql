-- One row per run that was read from files, as its latest attempt describes it.
-- A mirror file is no run of its own unless it has more rows than were mirrored to it.
SELECT f.run_id, f.run, f.path, f.started_at, v.* EXCLUDE (source)
FROM internal.files f
LEFT JOIN (
    FROM internal.attempts WHERE NOT outgrown QUALIFY attempt = max(attempt) OVER (PARTITION BY source)
) v USING (source)
LEFT JOIN (SELECT run_id, count(*) AS row_count FROM internal.mirrored GROUP BY run_id) m USING (run_id)
WHERE f.used AND (
    m.row_count IS NULL OR f.row_count > m.row_count OR f.run_id IN (SELECT run_id FROM internal.openings)
)
