-- The ranked trials of each chosen run or experiment that beat every earlier one: the corners of its best-so-far curve.
-- The runs of an experiment follow each other in the order of their starts, and else of their names.
CREATE MACRO best_so_far(pattern, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    candidates AS MATERIALIZED (
        SELECT subject, turn, attempt, position, position >> 10 AS block, step, value, badness
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE ranked
    ),
    -- Only a block whose best trial beats all earlier blocks can contain a new best, so few trials need sorting.
    blocks AS (
        SELECT subject, turn, attempt, block, min(badness) AS least_badness
        FROM candidates
        GROUP BY subject, turn, attempt, block
        QUALIFY coalesce(
            least_badness < min(least_badness)
                OVER (PARTITION BY subject ORDER BY turn, attempt, block ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            true
        )
    )
SELECT run_id, run, attempt, position, step, value, experiment
FROM candidates SEMI JOIN blocks USING (block, attempt, turn, subject) JOIN internal.subjects(pattern) USING (subject, turn)
QUALIFY coalesce(
    badness < min(badness) OVER (PARTITION BY subject ORDER BY turn, attempt, position ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
    true
)
ORDER BY subject, turn, attempt, position
