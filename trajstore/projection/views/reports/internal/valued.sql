-- The trials of the chosen runs, with the `value` of a metric. Pooled runs are without their
-- interim rows. A trial is `ranked` if it is ok, not retracted, has a value that is a number, and meets every condition.
-- A `repeat` is a cached copy of another trial of the same subject, so it does not count as a further sample.
CREATE MACRO internal.valued(pattern, metric, conditions) AS TABLE
SELECT *, eligible AND NOT coalesce(isnan(value), true) AS ranked
FROM (
    SELECT
        t.*,
        r.subject, r.turn, r.pooled,
        if(metric = 'reward', reward, TRY_CAST(internal.field(metric, reward, elapsed_s, observation, metric_names, action, env_params, extra) AS DOUBLE)) AS value,
        status = 'ok' AND NOT retracted AND if(
            len(conditions) = 0,
            true,
            list_bool_and(list_transform(
                -- Extract the fields in a separate pass. Otherwise the JSON would be parsed again at each place where
                -- the macro `holds` uses its argument.
                list_transform(
                    r.tests,
                    lambda test: internal.field(test.name, reward, elapsed_s, observation, metric_names, action, env_params, extra)
                ),
                lambda found, i: internal.holds(found, r.tests[i].operator, r.tests[i].wanted)
            ))
        ) AS eligible,
        cached AND copy_of IS NOT NULL AND (copy_of_run IS NULL OR origin.subject IS NOT DISTINCT FROM r.subject) AS repeat
    FROM internal.all_trials t
    JOIN (
        SELECT
            run_id, subject, turn, pooled,
            list_transform(
                conditions::VARCHAR[],
                lambda text: regexp_extract(text, '^\s*(.*?)\s*(<=|>=|!=|==|=|<|>)\s*(.*?)\s*$', ['name', 'operator', 'wanted'])
            ) AS tests
        FROM internal.subjects(pattern)
    ) r USING (run_id)
    LEFT JOIN (SELECT run_id AS id, subject FROM internal.subjects(pattern)) origin ON origin.id = copy_of_run
    WHERE NOT (pooled AND interim)
)
