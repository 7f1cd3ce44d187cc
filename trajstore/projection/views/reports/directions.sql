-- Which way a metric is better in each chosen run or experiment, and whether that is only `assumed` from the metric's
-- name. `direction` is NULL if the runs of an experiment disagree, and `objectives` is NULL if they have different ones.
CREATE MACRO directions(pattern, metric := 'reward') AS TABLE
WITH chosen AS (FROM internal.subjects(pattern))
SELECT run_id, run, direction, assumed, objectives, experiment
FROM internal.goals('chosen', metric) JOIN internal.subject_names(pattern) USING (subject)
ORDER BY subject
