-- Each run's best trial with status ok, according to the run's direction. Retracted trials and NaN or NULL rewards are
-- left out, and the earliest trial wins a tie.
WITH best AS (
    SELECT run_id, arg_min(trial, (if(r.direction = 'minimize', reward, -reward), order_ns, order_within)) AS trial
    FROM internal.records
    LEFT JOIN (SELECT run_id, direction FROM internal.resolved_runs) r USING (run_id)
    WHERE status = 'ok' AND NOT retracted AND NOT isnan(reward)
    GROUP BY run_id
)
SELECT
    -- include trial_columns
    -- include typed_columns
FROM internal.typed_records SEMI JOIN best USING (run_id, trial)
