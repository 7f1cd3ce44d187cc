-- Every run's id, name and direction: the cheap part of the view runs.
SELECT run_id, any_value(run) AS run, coalesce(any_value(direction), 'maximize') AS run_direction
FROM (
    SELECT run_id, run, direction FROM internal.recorded_runs
    UNION ALL
    SELECT DISTINCT run_id, run, direction FROM internal.reads LEFT JOIN internal.run_configs USING (run_id)
)
GROUP BY run_id
