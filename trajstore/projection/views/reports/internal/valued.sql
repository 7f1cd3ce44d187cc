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
        if(cached AND copy_of IS NOT NULL, contains(r.peers, coalesce(copy_of_run, t.run_id)), false) AS repeat
    FROM internal.all_trials t
    JOIN (
        SELECT
            run_id, subject, turn, pooled,
            -- A join on copy_of_run would double the time of a large run. Runs that are single trials have no hits.
            string_agg(run_id) OVER (PARTITION BY subject, if(contains(traits, 'one-trial'), run_id, NULL)) AS peers,
            list_transform(
                conditions::VARCHAR[],
                lambda text: regexp_extract(text, '^\s*(.*?)\s*(<=|>=|!=|==|=|<|>)\s*(.*?)\s*$', ['name', 'operator', 'wanted'])
            ) AS tests
        FROM internal.subjects(pattern)
    ) r USING (run_id)
    WHERE NOT (pooled AND interim)
)
