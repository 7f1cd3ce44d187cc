-- The retractions now in effect. Each is for one trial, or for a whole run if `trial` is NULL.
SELECT
    run_id,
    trial,
    arg_max(reason, time_ns) AS reason,
    arg_max(cache_only, (time_ns, NOT cache_only)) AS cache_only,
    max(time_ns) AS made_ns
FROM internal.withdrawals
GROUP BY run_id, trial
HAVING NOT arg_max(undo, (time_ns, NOT undo))
