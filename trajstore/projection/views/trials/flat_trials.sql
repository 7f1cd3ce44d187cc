-- The trials of the chosen runs with one typed column per parameter, env_param, metric and extra field. DuckDB must
-- know the columns before it reads, so in the shell first run SET VARIABLE shape = trial_shape(...) for the same
-- runs. `trajstore sql` and Store.sql do that for you. A shape that does not fit the trials is an error.
CREATE MACRO flat_trials(pattern) AS TABLE
WITH parts AS (FROM internal.trial_parts(pattern)), kinds AS (FROM internal.field_kinds(pattern))
FROM query(coalesce(
    getvariable('shape')::VARCHAR,
    'FROM parts WHERE error(''first run: SET VARIABLE shape = trial_shape(''''<the same runs>'''');'')'
))
ORDER BY run, run_id, attempt, position
