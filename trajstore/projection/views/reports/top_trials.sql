-- The k best ranked trials of each chosen run or experiment, with their `rank` from 1 and the metric's `value`. The
-- earliest wins a tie, and cached repeats of a trial that is ranked with them are not listed.
CREATE MACRO top_trials(pattern, k := 5, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    candidates AS MATERIALIZED (
        SELECT subject, turn, run_id, trial, position, value, badness, order_ns, order_within
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE ranked AND NOT repeat
    ),
    -- Finding the k-th value first is much cheaper than ordering every trial with its tie-breakers.
    cutoffs AS (SELECT subject, list_max(min(badness, k)) AS cutoff FROM candidates GROUP BY subject),
    best AS (
        SELECT
            subject, run_id, trial, position, value,
            row_number() OVER (PARTITION BY subject ORDER BY badness, turn, order_ns, order_within, trial) AS rank
        FROM candidates JOIN cutoffs USING (subject)
        WHERE badness <= cutoff
        QUALIFY rank <= k
    )
SELECT
    rank,
    value,
    -- include trial_columns
    -- include typed_columns
-- Positions rise through a file, so joining on them lets the scan skip most row groups.
FROM internal.typed_records JOIN best USING (position, run_id, trial)
ORDER BY subject, rank
