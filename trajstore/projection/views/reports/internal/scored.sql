-- The trials of the chosen runs with the `value` of a metric. Sorting by `badness` puts the best trial first.
-- A trial is `ranked` if it is ok, not retracted, has a value that is a number, and meets every condition.
-- A `repeat` is a cached copy of another trial of the same run, so it does not count as a further sample.
CREATE MACRO internal.scored(pattern, metric, goal, conditions) AS TABLE
SELECT
    *,
    if(lower_is_better, value, -value) AS badness,
    eligible AND NOT coalesce(isnan(value), true) AS ranked
FROM (
    SELECT
        t.*,
        r.lower_is_better,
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
        cached AND copy_of IS NOT NULL AND coalesce(copy_of_run, t.run_id) = t.run_id AS repeat
    FROM internal.all_trials t
    JOIN (
        SELECT
            run_id,
            CASE coalesce(goal, if(metric = 'reward', run_direction, 'maximize'))
                WHEN 'maximize' THEN false
                WHEN 'minimize' THEN true
                ELSE error('goal must be maximize or minimize')
            END AS lower_is_better,
            list_transform(
                conditions::VARCHAR[],
                lambda text: regexp_extract(text, '^\s*(.*?)\s*(<=|>=|!=|==|=|<|>)\s*(.*?)\s*$', ['name', 'operator', 'wanted'])
            ) AS tests
        FROM internal.chosen_runs(pattern)
    ) r USING (run_id)
)
