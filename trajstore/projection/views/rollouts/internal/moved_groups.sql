-- One row per group that left a buffer, with the current state of its batch. DISTINCT is needed because a retried write
-- appears twice in the table.
SELECT
    m.* EXCLUDE (state),
    CASE WHEN b.requeued THEN 'requeued' WHEN b.requeued IS NOT NULL THEN 'served' ELSE m.state END AS state
FROM (SELECT DISTINCT * FROM internal.rollout_moves) m
LEFT JOIN (
    SELECT run_id, batch, bool_or(mark = 'requeued') AS requeued FROM internal.batch_marks GROUP BY ALL
) b USING (run_id, batch)
