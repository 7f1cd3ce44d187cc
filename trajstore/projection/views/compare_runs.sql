-- Two runs' trials matched by identity. `first` and `second` are the means of the ranked trials, and the `verdict` is
-- on the second run: gain, regression, same, only_first or only_second. A trial that has a result in one run and
-- none in the other, where it was tried too, is a gain or a regression; with none in either it is no_result.
CREATE MACRO compare_runs(first_run, second_run, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH
    sides AS (
        SELECT *, 1 AS side FROM internal.scored(first_run, metric, goal, conditions)
        UNION ALL
        SELECT *, 2 FROM internal.scored(second_run, metric, goal, conditions)
    ),
    matched AS (
        SELECT
            internal.identity(action_digest, env_digest, components_digest) AS identity,
            any_value(action) AS action,
            coalesce(any_value(env_params), '{}'::JSON) AS env_params,
            nullif(avg(value) FILTER (side = 1 AND ranked), 'nan'::DOUBLE) AS first,
            nullif(avg(value) FILTER (side = 2 AND ranked), 'nan'::DOUBLE) AS second,
            count(*) FILTER (side = 1) AS first_trials,
            count(*) FILTER (side = 2) AS second_trials,
            arg_min(lower_is_better, side) AS wants_less
        FROM sides
        WHERE NOT repeat AND NOT retracted AND (eligible OR status <> 'ok')
        GROUP BY 1
    )
SELECT
    CASE
        WHEN second_trials = 0 THEN 'only_first'
        WHEN first_trials = 0 THEN 'only_second'
        WHEN first IS NULL AND second IS NULL THEN 'no_result'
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
