-- For each name, the run that takes over what was logged, saved or tagged under an id that has given way.
CREATE MACRO internal.heirs_by_name(runs) AS TABLE
SELECT run, first(run_id ORDER BY kind <> 'rollouts', source IS NOT NULL, started_at, run_id) AS heir
FROM query_table(runs)
GROUP BY run
