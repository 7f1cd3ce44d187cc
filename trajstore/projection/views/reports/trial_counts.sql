-- How many trials each chosen run or experiment has of each kind. `left_out` are ok trials whose metric is NaN or
-- missing, and `excluded` are those that fail a condition.
CREATE MACRO trial_counts(pattern, metric := 'reward', conditions := []) AS TABLE
WITH counts AS (
    SELECT
        subject,
        count(*) AS trials,
        count(*) FILTER (status = 'ok') AS ok,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (status = 'rejected') AS rejected,
        count(*) FILTER (status = 'pruned') AS pruned,
        count(*) FILTER (cached) AS cached,
        count(*) FILTER (retracted) AS retracted,
        count(*) FILTER (eligible AND NOT ranked) AS left_out,
        count(*) FILTER (status = 'ok' AND NOT retracted AND NOT eligible) AS excluded,
        count(*) FILTER (status = 'running') AS running
    FROM internal.valued(pattern, metric, conditions)
    GROUP BY subject
)
SELECT run_id, run, counts.* EXCLUDE (subject, running), experiment, running
FROM counts JOIN internal.subject_names(pattern) USING (subject)
ORDER BY subject
