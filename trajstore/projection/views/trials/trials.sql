-- One row per trial, with every attempt of an overwritten file.
WITH
    chosen AS (
        SELECT
            -- include trial_columns
            COLUMNS(':')
        FROM internal.records
        WHERE run_id IS NOT NULL
    ),
    -- include typed_columns
