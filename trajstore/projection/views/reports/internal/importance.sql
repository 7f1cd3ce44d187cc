-- Computes parameter_importance from the table named `effects`, which holds the rows of parameter_effects. This lets a
-- report compute the effects once and use them for both.
CREATE MACRO internal.importance(effects) AS TABLE
WITH sums AS (
    SELECT
        run_id, run, experiment, part, parameter,
        count(*) AS levels,
        sum(samples)::BIGINT AS n,
        sum(samples * effect * effect) AS between_levels,
        coalesce(sum(stddev * stddev * (samples - 1)), 0) AS within_levels,
        max(mean) - min(mean) AS spread,
        n * pow(1e-13 * max(abs(mean)), 2) AS rounding
    FROM query_table(effects)
    GROUP BY ALL
    HAVING levels > 1
)
SELECT
    run_id, run, part, parameter, levels, n AS samples, spread,
    if(between_levels + within_levels > rounding, between_levels / (between_levels + within_levels), NULL) AS variance_share,
    if(n > levels AND variance_share IS NOT NULL, greatest(1 - (1 - variance_share) * (n - 1) / (n - levels), 0), NULL) AS importance,
    experiment
FROM sums
ORDER BY run, run_id, importance DESC NULLS LAST, parameter
