-- What each seed of the chosen experiments had reached at each of the `marks`, or without them at its own end, which is
-- its `length`. For a curve named by `metric`, the `value` is the last one logged up to that step. Without `metric`, it
-- is the mean joint reward of the finished episodes in the last tenth of the way there, counted in env steps or, with
-- `axis := 'episodes'`, in episodes. An episode counts if any part of it is in that tenth. A seed that ends before a mark
-- has no value there.
CREATE MACRO seed_results(pattern, metric := NULL, axis := 'steps', marks := [NULL]) AS TABLE
WITH
    spans AS MATERIALIZED (
        SELECT
            experiment, member, series, run_id,
            CASE axis WHEN 'steps' THEN env_steps WHEN 'episodes' THEN number + 1 ELSE error('axis must be steps or episodes') END AS x,
            if(axis = 'steps', env_steps - greatest(steps, 1), number) AS began,
            joint_reward AS y
        FROM internal.seeded_episodes(pattern)
        WHERE metric IS NULL AND finished AND isfinite(joint_reward)
        UNION ALL
        SELECT experiment, training::VARCHAR, trial, run_ids[1], step, NULL, value
        FROM internal.series(pattern, [metric]) JOIN internal.trainings(pattern) USING (training)
        WHERE metric IS NOT NULL
    ),
    seeds AS (
        SELECT experiment, member, series, min(run) AS run, max(length) AS length, unnest(marks::BIGINT[]) AS mark
        FROM (SELECT experiment, member, series, run_id, max(x) AS length FROM spans GROUP BY ALL)
        JOIN (SELECT run_id, run FROM internal.resolved_runs) USING (run_id)
        GROUP BY experiment, member, series
    )
SELECT
    s.experiment, run, s.series AS seed, length, mark,
    if(metric IS NULL, avg(y), arg_max(y, x)) AS value
FROM seeds s
LEFT JOIN spans p ON p.experiment = s.experiment AND p.member = s.member AND p.series IS NOT DISTINCT FROM s.series
    AND coalesce(mark, length) <= length
    AND if(metric IS NULL, began < coalesce(mark, length) AND 10 * x > 9 * coalesce(mark, length), x <= coalesce(mark, length))
GROUP BY s.experiment, s.member, s.series, run, length, mark
ORDER BY s.experiment, run, s.member, seed, mark
