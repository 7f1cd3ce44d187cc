-- One row per result file that was ingested.
SELECT
    f.path,  -- Where the file was when its newest lines were read.
    f.format,  -- What it was read as.
    coalesce(n.good, 0) AS "rows",  -- How many records it gave, over all attempts.
    coalesce(n.bad, 0) AS bad_lines,  -- How many of its lines were rejected.
    f.used,  -- False for a trajectory.csv whose run is taken from trajectory.jsonl.
    f.run_id,  -- The id of the run it belongs to.
    f.run  -- The name of that run.
FROM internal.files f
LEFT JOIN (
    SELECT source, count(*) - count(reason) AS good, count(reason) AS bad FROM internal.current_lines
    WHERE NOT superseded GROUP BY source
) n USING (source)
