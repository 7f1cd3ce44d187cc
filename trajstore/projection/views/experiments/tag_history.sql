-- One row per change that a user made to a run's tags or note.
SELECT
    run_id,  -- The run's id.
    run,  -- The run's name.
    key,  -- The tag; NULL for the note.
    value,  -- Its new value; NULL if it was removed.
    author,  -- The user who made the change.
    make_timestamp(time_ns // 1000) AS time  -- When, in UTC.
FROM (SELECT t.* REPLACE (coalesce(heir, run_id) AS run_id) FROM internal.taggings t LEFT JOIN internal.heirs USING (run_id))
LEFT JOIN (SELECT run_id, run FROM internal.resolved_runs) USING (run_id)
