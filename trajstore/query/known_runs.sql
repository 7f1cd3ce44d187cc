-- Every scope that has trials, with the direction of each recorded run and whether it is withdrawn.
SELECT run_id, scope, direction, run_id IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL)
FROM internal.recorded_runs
UNION ALL
SELECT DISTINCT NULL, scope, NULL, false FROM internal.attempts
UNION ALL
SELECT DISTINCT NULL, scope, NULL, false FROM internal.openings
