-- One row per trial, with every attempt of an overwritten file.
SELECT
    -- include trial_columns
    -- include typed_columns
FROM internal.typed_records
