-- One row per file or folder that was saved with a run. Other content under the same name and step is a further row.
SELECT
    run_id,  -- The id of its run.
    coalesce(r.run, saved_run) AS run,  -- The name of its run.
    rtrim(saved_name, '/') AS name,  -- The name that it was saved under.
    step,  -- The training's step, if one was given.
    size,  -- Its size in bytes; for a folder, that of all its files.
    hash,  -- The SHA-256 of its content; for a folder, that of the listing of its files.
    ends_with(saved_name, '/') AS is_folder,  -- Whether it is a folder.
    make_timestamp(time_ns // 1000) AS saved_at,  -- When it was saved, in UTC.
    coalesce(r.retracted, false) AS retracted  -- Whether its run is withdrawn.
FROM (
    SELECT
        if(run_id IN (SELECT run_id FROM internal.resolved_runs), run_id, coalesce(heir, run_id)) AS run_id,
        min(run) AS saved_run, name AS saved_name, step, size, hash, max(time_ns) AS time_ns
    FROM internal.artifact_saves
    -- Files that were saved before their run began have only its name to go by.
    LEFT JOIN internal.heirs_by_name('internal.resolved_runs') USING (run)
    GROUP BY 1, name, step, size, hash
)
LEFT JOIN (SELECT run_id, run, retracted FROM internal.resolved_runs) r USING (run_id)
