-- The rows of compare_runs, each with one of its trials instead of its settings: the first run's, if that has any. Carrying
-- the settings along, or identities as text, would take most of the time of a large comparison.
CREATE MACRO internal.matched_jobs(first_run, second_run, metric, goal, conditions) AS TABLE
WITH
    sides AS MATERIALIZED (
        SELECT
            side, trial, value, ranked, lower_is_better, cloudai_key, reward_function,
            -- The identity. The constant is the digest of an empty mapping, as in internal.digests.
            action_digest::UUID AS action_key,
            coalesce(env_digest::UUID, 'ac69880be8c04c40e2fe726341145871'::UUID) AS env_key,
            coalesce(components_digest::UUID, 'ac69880be8c04c40e2fe726341145871'::UUID) AS components_key,
            if(reward_function IS NULL OR metric <> 'reward', NULL, internal.metrics(observation, metric_names)) AS metrics
        FROM (
            SELECT *, 1 AS side FROM internal.scored(first_run, metric, goal, conditions)
            UNION ALL BY NAME
            SELECT *, 2 AS side FROM internal.valued(second_run, metric, conditions)
        )
        WHERE NOT repeat AND NOT retracted AND (eligible OR status <> 'ok')
    ),
    shared_jobs AS (
        SELECT side, action_key, env_key, components_key, min(cloudai_key) AS job FROM sides
        WHERE cloudai_key IN (SELECT cloudai_key FROM sides GROUP BY cloudai_key HAVING min(side) < max(side))
        GROUP BY side, action_key, env_key, components_key
    ),
    baseline AS (
        SELECT min(reward_function) AS their_function, min(json_keys(metrics)) AS their_names
        FROM sides WHERE side = 1 AND metrics IS NOT NULL
    ),
    matched AS (
        SELECT
            coalesce(min(if(side = 1, trial, NULL)), min(trial)) AS trial,
            nullif(avg(if(side = 1 AND ranked, value, NULL)), 'nan'::DOUBLE) AS first,
            nullif(avg(if(side = 2 AND ranked, comparable, NULL)), 'nan'::DOUBLE) AS second,
            bool_or(side = 2 AND ranked AND comparable IS NULL) AS incomparable,
            count(nullif(side, 2)) AS first_trials,
            count(nullif(side, 1)) AS second_trials,
            bool_or(lower_is_better) AS wants_less
        FROM (
            SELECT *, internal.reward_as(their_function, their_names, value, reward_function, metrics) AS comparable
            FROM sides LEFT JOIN shared_jobs USING (side, action_key, env_key, components_key), baseline
        )
        GROUP BY job, if(job IS NULL, action_key, NULL), if(job IS NULL, env_key, NULL), if(job IS NULL, components_key, NULL)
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
    first_trials, second_trials, trial
FROM matched
