-- The k best ranked trials of each chosen run, with their `rank` from 1 and the metric's `value`. The earliest wins a
-- tie, and cached repeats of a trial of the same run are not listed.
CREATE MACRO top_trials(pattern, k := 5, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH best AS (
    SELECT run_id, unnest(leaders, recursive := true), generate_subscripts(leaders, 1) AS rank
    FROM (
        SELECT run_id, arg_min({'trial': trial, 'value': value}, (badness, order_ns, order_within), k) AS leaders
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE ranked AND NOT repeat
        GROUP BY run_id
    )
)
SELECT
    rank,
    value,
    -- include trial_columns
FROM internal.all_trials JOIN best USING (run_id, trial)
ORDER BY run, run_id, rank
