-- The bad lines of result files and of their sidecars. `is_current` marks those in the file's latest version.
WITH attempts AS (
    SELECT *, attempt = max(attempt) OVER (PARTITION BY source) AS is_current FROM internal.attempts WHERE NOT outgrown
)
SELECT f.source, f.path, l.line, l.reason, l.text, f.run_id, v.is_current IS NOT FALSE AS is_current
FROM internal.current_lines l
JOIN internal.files f ON l.source = f.source
LEFT JOIN attempts v ON l.source = v.source AND l.generation = v.generation AND l.root = v.root
WHERE l.reason IS NOT NULL
UNION ALL
SELECT f.source, b.path, b.line, b.reason, b.text, f.run_id, bool_or(v.is_current)
FROM attempts v
JOIN internal.files f ON v.source = f.source AND f.used,
unnest(v.bad_lines::STRUCT(path VARCHAR, line BIGINT, reason VARCHAR, text VARCHAR)[]) AS sidecar(b)
GROUP BY ALL
