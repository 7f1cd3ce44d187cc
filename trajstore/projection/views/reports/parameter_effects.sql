-- The mean of the metric at each level of each parameter and env_param, and its `effect`: how far that is from the
-- mean over all levels. A numeric parameter with more than 12 values is cut into 8 ranges of equally many values.
-- These are marginal means: where the search was not a full grid, correlated parameters share an effect.
-- With `at_most`, a run or experiment with more trials is estimated from a uniform sample of about that many.
CREATE MACRO parameter_effects(pattern, metric := 'reward', conditions := [], at_most := NULL) AS TABLE
WITH
    strides AS (
        SELECT subject, ceil(count(*) / at_most)::UBIGINT AS stride
        FROM internal.valued(pattern, metric, conditions)
        WHERE at_most IS NOT NULL AND ranked
        GROUP BY subject
    ),
    samples AS MATERIALIZED (
        SELECT subject, action, env_params, value
        FROM internal.valued(pattern, metric, conditions) LEFT JOIN strides USING (subject)
        WHERE ranked AND NOT repeat AND abs(value) < 1e150 AND hash(trial) % coalesce(stride, 1) = 0
    ),
    settings AS (
        SELECT subject, 'action' AS part, unnest(map_entries(action::MAP(VARCHAR, JSON))) AS entry, value FROM samples
        UNION ALL
        SELECT subject, 'env_params', unnest(map_entries(env_params::MAP(VARCHAR, JSON))), value FROM samples
    ),
    levels AS (
        SELECT
            subject, part,
            entry.key AS parameter,
            coalesce(entry.value::VARCHAR, 'null') AS level,
            count(*) AS n,
            avg(value) AS mean,
            var_pop(value) * n AS squares
        FROM settings
        GROUP BY subject, part, parameter, level
    ),
    binned AS (
        SELECT
            *,
            CASE
                WHEN number IS NOT NULL AND count(number) OVER (PARTITION BY subject, part, parameter) > 12
                    THEN ntile(8) OVER (PARTITION BY subject, part, parameter, number IS NULL ORDER BY number)
            END AS bin
        FROM (SELECT *, nullif(TRY_CAST(level AS DOUBLE), 'nan'::DOUBLE) AS number FROM levels)
    ),
    merged AS (
        SELECT
            subject, part, parameter,
            if(count(*) = 1, any_value(level), arg_min(level, number) || ' to ' || arg_max(level, number)) AS label,
            min(number) AS low,
            max(number) AS high,
            sum(n)::BIGINT AS samples,
            sum(n * mean) / samples AS pooled_mean,
            sum(squares + n * pow(mean - centre, 2)) AS pooled_squares
        FROM (
            SELECT *, sum(n * mean) OVER members / sum(n) OVER members AS centre
            FROM binned
            WINDOW members AS (PARTITION BY subject, part, parameter, coalesce('#' || bin, level))
        )
        GROUP BY subject, part, parameter, coalesce('#' || bin, level)
    )
SELECT
    run_id, run, part, parameter,
    label AS level,
    low, high, samples,
    pooled_mean AS mean,
    sqrt(pooled_squares / nullif(samples - 1, 0)) AS stddev,
    pooled_mean - sum(samples * pooled_mean) OVER whole / sum(samples) OVER whole AS effect,
    experiment
FROM merged JOIN internal.subject_names(pattern) USING (subject)
WINDOW whole AS (PARTITION BY subject, part, parameter)
ORDER BY subject, part, parameter, low, level
