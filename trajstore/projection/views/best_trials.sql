-- Each run's best ok trial by its direction. NaN and NULL rewards are left out, and the earliest wins a tie.
WITH best AS (
    SELECT run_id, arg_min(trial, (-reward, attempt, position)) AS trial
    FROM internal.all_trials
    WHERE status = 'ok' AND NOT isnan(reward)
    GROUP BY run_id
)
SELECT
    -- include trial_columns
FROM internal.all_trials SEMI JOIN best USING (run_id, trial)
