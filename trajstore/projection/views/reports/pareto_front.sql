-- The ok trials of each chosen run that are not dominated: no other trial is better in one objective and at least as
-- good in all others. An objective is a metric's name followed by :min or :max (the default). `objectives` has their
-- values, in order. Among equal trials, only the earliest is listed.
CREATE MACRO pareto_front(pattern, goals, conditions := []) AS TABLE
WITH RECURSIVE
    points AS MATERIALIZED (
        SELECT run_id, cost, arg_min(trial, (order_ns, order_within)) AS trial
        FROM (
            SELECT
                run_id, trial, order_ns, order_within,
                list_transform(goals, lambda goal: if(ends_with(goal, ':min'), 1, -1) * TRY_CAST(
                    internal.field(regexp_replace(goal, ':(min|max)$', ''), reward, elapsed_s, observation, metric_names, action, env_params, extra) AS DOUBLE
                )) AS cost
            FROM internal.scored(pattern, 'reward', NULL, conditions)
            WHERE eligible
        )
        WHERE list_count(cost) = len(goals) AND NOT list_contains(cost, 'nan'::DOUBLE)
        GROUP BY run_id, cost
    ),
    -- With three or more objectives, the point with the lowest sum of ranks is on the front. Remove that point and all
    -- points that it dominates, and repeat.
    ranks AS MATERIALIZED (
        SELECT run_id, trial, any_value(cost) AS cost, sum(place) AS total
        FROM (
            SELECT *, rank() OVER (PARTITION BY run_id, axis ORDER BY cost[axis]) AS place
            FROM points, range(1, len(goals) + 1) AS axes (axis)
            WHERE len(goals) > 2
        )
        GROUP BY run_id, trial
    ),
    remaining AS (
        SELECT run_id, trial, cost, total, arg_min(cost, total) OVER (PARTITION BY run_id) AS leader FROM ranks
        UNION ALL
        SELECT run_id, trial, cost, total, arg_min(cost, total) OVER (PARTITION BY run_id)
        FROM remaining
        WHERE list_bool_or(list_transform(cost, lambda own, axis: own < leader[axis]))
    ),
    front AS (
        SELECT run_id, trial, cost FROM remaining WHERE cost = leader
        UNION ALL
        SELECT run_id, trial, cost FROM points
        WHERE len(goals) <= 2
        QUALIFY coalesce(
            coalesce(cost[2], 0) < min(coalesce(cost[2], 0))
                OVER (PARTITION BY run_id ORDER BY cost[1], cost[2] ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            true
        )
    )
SELECT
    list_transform(cost, lambda own, axis: if(ends_with(goals[axis], ':min'), own, -own)) AS objectives,
    -- include trial_columns
    -- include typed_columns
FROM internal.typed_records JOIN front USING (run_id, trial)
ORDER BY run, run_id, cost
