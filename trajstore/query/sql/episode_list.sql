-- A run's episodes, or one of them, as the command line lists them.
SELECT
    position, episode_id, run, seed, started_at, steps,
    CASE
        WHEN NOT finished THEN 'unfinished' WHEN terminated THEN 'terminated' WHEN truncated THEN 'truncated'
        ELSE 'finished'
    END AS ending,
    total_reward, joint_reward, nullif(retracted, false) AS retracted, metadata, first_observation
FROM episodes WHERE {} = ? ORDER BY position LIMIT ?
