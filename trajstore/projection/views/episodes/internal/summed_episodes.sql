-- The episodes for which a file gives only the length and the return. How they ended is unknown.
SELECT
    l.chain AS episode,
    true AS is_summed,
    v.run_id,
    v.run,
    l.step AS steps,
    l.reward AS total_reward,
    l.reward AS joint_reward,
    true AS finished,
    row_number() OVER (PARTITION BY v.run_id ORDER BY l.generation, l.root, l.ordinal) AS number,
    l.extra AS metadata
FROM internal.current_lines l
JOIN (SELECT DISTINCT source, generation, root, run_id, run FROM internal.reads WHERE kind = 'episodes') v
    USING (source, generation, root)
WHERE l.reason IS NULL
