-- The ranked trials of each chosen run that beat every earlier one: the corners of its best-so-far curve.
CREATE MACRO best_so_far(pattern, metric := 'reward', goal := NULL, conditions := []) AS TABLE
SELECT run_id, run, attempt, position, step, value
FROM (
    SELECT run_id, run, attempt, position, step, value, badness
    FROM internal.scored(pattern, metric, goal, conditions)
    WHERE ranked
)
QUALIFY coalesce(
    badness < min(badness) OVER (PARTITION BY run_id ORDER BY attempt, position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
    true
)
ORDER BY run, run_id, attempt, position
