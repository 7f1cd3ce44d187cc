-- The trials of two runs or experiments, matched by job or else by identity. `first` and `second` are the means of the
-- ranked trials, and both are judged by the first's direction.
-- The `verdict` describes the second run: gain, regression, same, only_first or only_second. A trial that both runs
-- tried is a gain or a regression if only one run has a result for it, and no_result if neither has. If two CloudAI
-- runs differ in reward function or metrics, the second run's rewards are recomputed in the first run's way; where that
-- is impossible, the verdict is no_result.
CREATE MACRO compare_runs(first_run, second_run, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    sides AS MATERIALIZED (
        SELECT
            side, action, env_params, value, ranked, lower_is_better, cloudai_key, reward_function,
            internal.identity(action_digest, env_digest, components_digest) AS identity,
            if(reward_function IS NULL OR metric <> 'reward', NULL, internal.metrics(observation, metric_names)) AS metrics
        FROM (
            SELECT *, 1 AS side FROM internal.scored(first_run, metric, goal, conditions)
            UNION ALL BY NAME
            SELECT *, 2 AS side FROM internal.valued(second_run, metric, conditions)
        )
        WHERE NOT repeat AND NOT retracted AND (eligible OR status <> 'ok')
    ),
    shared_jobs AS (
        SELECT side, identity, min(cloudai_key) AS job FROM sides
        WHERE cloudai_key IN (SELECT cloudai_key FROM sides GROUP BY cloudai_key HAVING min(side) < max(side))
        GROUP BY side, identity
    ),
    baseline AS (
        SELECT min(reward_function) AS their_function, min(json_keys(metrics)) AS their_names
        FROM sides WHERE side = 1 AND metrics IS NOT NULL
    ),
    matched AS (
        SELECT
            arg_min(identity, side) AS identity,
            arg_min(action, side) AS action,
            coalesce(arg_min_null(env_params, side), '{}'::JSON) AS env_params,
            nullif(avg(value) FILTER (side = 1 AND ranked), 'nan'::DOUBLE) AS first,
            nullif(avg(comparable) FILTER (side = 2 AND ranked), 'nan'::DOUBLE) AS second,
            bool_or(side = 2 AND ranked AND comparable IS NULL) AS incomparable,
            count(*) FILTER (side = 1) AS first_trials,
            count(*) FILTER (side = 2) AS second_trials,
            arg_min(lower_is_better, side) AS wants_less
        FROM (
            SELECT *, internal.reward_as(their_function, their_names, value, reward_function, metrics) AS comparable
            FROM sides LEFT JOIN shared_jobs USING (side, identity), baseline
        )
        GROUP BY coalesce(job, identity)
    )
SELECT
    CASE
        WHEN second_trials = 0 THEN 'only_first'
        WHEN first_trials = 0 THEN 'only_second'
        WHEN incomparable OR (first IS NULL AND second IS NULL) THEN 'no_result'
        WHEN first IS NULL THEN 'gain'
        WHEN second IS NULL THEN 'regression'
        WHEN first = second OR (isfinite(first) AND abs(second - first) <= 1e-14 * abs(first)) THEN 'same'
        WHEN (second < first) = wants_less THEN 'gain'
        ELSE 'regression'
    END AS verdict,
    first,
    second,
    if(verdict = 'same', 0, second - first) AS change,
    if(isfinite(first), change / nullif(abs(first), 0), NULL) AS relative_change,
    first_trials, second_trials, action, env_params, identity
FROM matched
