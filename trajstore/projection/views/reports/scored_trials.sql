-- The trials of the chosen runs, with the metric's `value` and whether each is `ranked`: ok, not retracted, with a
-- value that is not NaN or missing, and meeting every condition.
CREATE MACRO scored_trials(pattern, metric := 'reward', goal := NULL, conditions := []) AS TABLE
SELECT
    value,
    ranked,
    -- include trial_columns
FROM internal.valued(pattern, metric, conditions)
