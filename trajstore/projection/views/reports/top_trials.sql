-- The k best ranked trials of each chosen run, with their `rank` from 1 and the metric's `value`. The earliest wins a
-- tie, and cached repeats of a trial of the same run are not listed.
CREATE MACRO top_trials(pattern, k := 5, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    candidates AS MATERIALIZED (
        SELECT run_id, trial, value, badness, order_ns, order_within
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE ranked AND NOT repeat
    ),
    -- Finding the k-th value first is much cheaper than ordering every trial with its tie-breakers.
    cutoffs AS (SELECT run_id, list_max(min(badness, k)) AS cutoff FROM candidates GROUP BY run_id),
    best AS (
        SELECT run_id, trial, value, row_number() OVER (PARTITION BY run_id ORDER BY badness, order_ns, order_within, trial) AS rank
        FROM candidates JOIN cutoffs USING (run_id)
        WHERE badness <= cutoff
        QUALIFY rank <= k
    )
SELECT
    rank,
    value,
    -- include trial_columns
    -- include typed_columns
FROM internal.typed_records JOIN best USING (run_id, trial)
ORDER BY run, run_id, rank
