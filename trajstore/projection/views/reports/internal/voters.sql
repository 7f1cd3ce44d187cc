-- The rows of the table named `subjects`, with `votes` set for the runs that decide their subject's objectives. If an
-- experiment's runs have different objectives, only those with a result count, so an early crash changes nothing.
CREATE MACRO internal.voters(subjects) AS TABLE
WITH runs_of AS MATERIALIZED (
    SELECT *, min(objectives::VARCHAR) OVER whole <> max(objectives::VARCHAR) OVER whole AS disputed
    FROM query_table(subjects)
    WINDOW whole AS (PARTITION BY subject)
)
SELECT * EXCLUDE (disputed, has_result), has_result OR NOT bool_or(has_result) OVER (PARTITION BY subject) AS votes
FROM (
    SELECT *, run_id IN (
        SELECT run_id FROM internal.records SEMI JOIN (SELECT run_id FROM runs_of WHERE disputed) USING (run_id)
        WHERE status = 'ok' AND NOT retracted AND reward IS NOT NULL AND interim IS NULL
    ) AS has_result
    FROM runs_of
)
