-- The first trial with this identity in the scope, and the reason that it is not a hit.
SELECT
    run, step,
    CASE
        WHEN retracted THEN 'it is retracted; see `trajstore sql "from retractions"`'
        WHEN kept_from_cache THEN 'it is retracted from the cache; see `trajstore sql "from retractions"`'
        WHEN status <> 'ok' THEN 'its status is ' || status
        WHEN NOT settled THEN 'it is not settled: its line, its env_params or its job state has not fully arrived, or its step folder was reused'
        ELSE 'it only repeats another result'
    END AS why
FROM internal.all_trials
WHERE action_digest = $action
    AND internal.identity(action_digest, env_digest, components_digest) = $identity
    AND ($scope IS NULL OR scope = $scope)
ORDER BY cached, order_ns, order_within
LIMIT 1
