-- One row per trial, with every attempt of an overwritten file.
SELECT
    -- include trial_columns
FROM internal.all_trials
