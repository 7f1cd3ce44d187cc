-- The ranked trials of each chosen run that beat every earlier one: the corners of its best-so-far curve.
CREATE MACRO best_so_far(pattern, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    candidates AS MATERIALIZED (
        SELECT run_id, attempt, position, position >> 10 AS block, step, value, badness
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE ranked
    ),
    -- Only a block whose best trial beats all earlier blocks can contain a new best, so few trials need sorting.
    blocks AS (
        SELECT run_id, attempt, block, min(badness) AS least_badness
        FROM candidates
        GROUP BY run_id, attempt, block
        QUALIFY coalesce(
            least_badness < min(least_badness)
                OVER (PARTITION BY run_id ORDER BY attempt, block ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            true
        )
    )
SELECT run_id, run, attempt, position, step, value
FROM candidates SEMI JOIN blocks USING (block, attempt, run_id) JOIN internal.run_names USING (run_id)
QUALIFY coalesce(
    badness < min(badness) OVER (PARTITION BY run_id ORDER BY attempt, position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
    true
)
ORDER BY run, run_id, attempt, position
