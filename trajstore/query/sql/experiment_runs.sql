SELECT run, run_id, kind, retracted, source FROM runs
WHERE run_id IN (SELECT unnest(string_split(?, ','))) ORDER BY ALL LIMIT ?
