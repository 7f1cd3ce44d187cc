-- A run's trials, as the command line lists them. A column that is NULL throughout is not shown.
SELECT
    if(max(attempt) OVER () > 1, attempt, NULL) AS attempt,
    step,
    concat_ws(', ', status, if(cached, 'cached', NULL), if(settled, NULL, 'unsettled'), if(retracted, 'retracted', NULL)) AS status,
    reward,
    elapsed_s,
    action,
    nullif(env_params::VARCHAR, '{}') AS env_params,
    coalesce(metrics, observation) AS observation
FROM (FROM trials WHERE run_id = ? ORDER BY attempt, position LIMIT ?) t
ORDER BY t.attempt, position
