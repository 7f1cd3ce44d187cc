-- The trials of the chosen runs with one typed column per parameter, env_param, metric and extra field. DuckDB must
-- know the columns before it reads, so in the shell first run SET VARIABLE shape = trial_shape(...) for the same
-- runs. `trajstore sql` and Store.sql do that for you.
CREATE MACRO flat_trials(pattern) AS TABLE
SELECT * EXCLUDE ("(filler) action", "(filler) env_params", "(filler) metrics", "(filler) extra")
FROM (
    SELECT
        run, attempt, position, step, status, cached, retracted, reward, elapsed_s,
        unnest(internal.typed(action, getvariable('shape'), 'action')),
        unnest(internal.typed(env_params, getvariable('shape'), 'env_params')),
        unnest(internal.typed(internal.named_observation(observation, metric_names), getvariable('shape'), 'metrics')),
        unnest(internal.typed(extra, getvariable('shape'), 'extra'))
    FROM internal.all_trials SEMI JOIN internal.chosen_runs(pattern) USING (run_id)
    WHERE if(getvariable('shape') IS NULL, error('first run: SET VARIABLE shape = trial_shape(''<the same runs>'');'), true)
)
ORDER BY run, attempt, position
