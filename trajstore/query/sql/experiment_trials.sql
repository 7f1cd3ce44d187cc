-- The trials of an experiment, the best first.
SELECT t.run, step, status, reward, action, error
FROM trials t JOIN runs r USING (run_id)
WHERE run_id IN (SELECT unnest(string_split(?, ','))) AND NOT interim
ORDER BY
    status <> 'ok' OR t.retracted OR isnan(reward) IS NOT FALSE,
    if(direction = 'minimize', reward, -reward),
    t.run, attempt, position
LIMIT ?
