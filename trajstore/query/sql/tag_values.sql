-- The value of one tag as text, for each run that has it.
SELECT run_id, coalesce(value ->> '$', 'null')
FROM (SELECT run_id, unnest(map_entries(tags::MAP(VARCHAR, JSON)), recursive := true) FROM runs)
WHERE key = ?
