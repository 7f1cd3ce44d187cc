-- The ok trials of each chosen run or experiment that are not dominated: no other trial is better in one objective and
-- at least as good in all others. A goal is a metric's name, followed by :min or :max unless its direction is that of
-- the macro directions. `objectives` has their values, in order. Among equal trials, only the earliest is listed.
-- Without `goals`, the objectives are the run's own, and equal trials are all listed, as in Optuna's best_trials.
CREATE MACRO pareto_front(pattern, goals := NULL, conditions := []) AS TABLE
WITH RECURSIVE
    costs AS MATERIALIZED (
        FROM (
            SELECT
                subject, trial, turn, order_ns, order_within, len(names) AS axis_count,
                list_transform(names, lambda name, axis: signs[axis] * TRY_CAST(
                    internal.field(name, reward, elapsed_s, observation, metric_names, action, env_params, extra) AS DOUBLE
                )) AS cost
            FROM internal.valued(pattern, 'reward', conditions) JOIN internal.axes(pattern, goals) USING (subject)
            WHERE eligible
        )
        WHERE list_count(cost) = axis_count AND NOT list_contains(cost, 'nan'::DOUBLE)
    ),
    points AS MATERIALIZED (
        SELECT subject, cost, arg_min(trial, (turn, order_ns, order_within)) AS trial FROM costs GROUP BY subject, cost
    ),
    -- With three or more objectives, the point with the lowest sum of ranks is on the front. Remove that point and all
    -- points that it dominates, and repeat.
    ranks AS MATERIALIZED (
        SELECT subject, trial, any_value(cost) AS cost, sum(place) AS total
        FROM (
            SELECT *, rank() OVER (PARTITION BY subject, axis ORDER BY cost[axis]) AS place
            FROM (SELECT *, unnest(range(1, len(cost) + 1)) AS axis FROM points WHERE len(cost) > 2)
        )
        GROUP BY subject, trial
    ),
    remaining AS (
        SELECT subject, trial, cost, total, arg_min(cost, total) OVER (PARTITION BY subject) AS leader FROM ranks
        UNION ALL
        SELECT subject, trial, cost, total, arg_min(cost, total) OVER (PARTITION BY subject)
        FROM remaining
        WHERE list_bool_or(list_transform(cost, lambda own, axis: own < leader[axis]))
    ),
    corners AS MATERIALIZED (
        SELECT subject, trial, cost FROM remaining WHERE cost = leader
        UNION ALL
        SELECT subject, trial, cost FROM points
        WHERE len(cost) <= 2
        QUALIFY coalesce(
            coalesce(cost[2], 0) < min(coalesce(cost[2], 0))
                OVER (PARTITION BY subject ORDER BY cost[1], cost[2] ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            true
        )
    ),
    front AS (
        FROM corners WHERE goals IS NOT NULL
        UNION ALL
        SELECT subject, trial, cost FROM costs SEMI JOIN corners USING (subject, cost) WHERE goals IS NULL
    )
SELECT
    list_transform(cost, lambda own, axis: signs[axis] * own) AS objectives,
    -- include trial_columns
    -- include typed_columns
FROM internal.typed_records
JOIN (
    SELECT run_id, subject, trial, cost, signs
    FROM front JOIN internal.axes(pattern, goals) USING (subject) JOIN internal.subjects(pattern) USING (subject)
) USING (run_id, trial)
ORDER BY subject, cost, run, run_id, attempt, position
