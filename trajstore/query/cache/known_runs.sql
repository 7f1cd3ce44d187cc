-- Every scope that has trials, with the direction of each recorded run.
SELECT run_id, scope, direction FROM internal.recorded_runs
UNION ALL
SELECT DISTINCT NULL, scope, NULL FROM internal.attempts
UNION ALL
SELECT DISTINCT NULL, scope, NULL FROM internal.openings
UNION ALL
SELECT DISTINCT NULL, scope, NULL FROM internal.recordings
UNION ALL
SELECT DISTINCT NULL, scope, NULL FROM internal.completions
