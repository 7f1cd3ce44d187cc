-- The share of the metric's variance that each parameter's levels explain on their own (eta squared of a one-way
-- analysis of variance). `importance` is that share less what so many levels would explain by chance (epsilon
-- squared, at least 0); it is NULL when every sample has a level of its own or the metric never varies.
-- Interactions are not counted.
CREATE MACRO parameter_importance(pattern, metric := 'reward', conditions := [], at_most := NULL) AS TABLE
WITH sums AS (
    SELECT
        run_id, run, part, parameter,
        count(*) AS levels,
        sum(samples)::BIGINT AS n,
        sum(samples * effect * effect) AS between_levels,
        coalesce(sum(stddev * stddev * (samples - 1)), 0) AS within_levels,
        max(mean) - min(mean) AS spread,
        n * pow(1e-13 * max(abs(mean)), 2) AS rounding
    FROM parameter_effects(pattern, metric := metric, conditions := conditions, at_most := at_most)
    GROUP BY ALL
    HAVING levels > 1
)
SELECT
    run_id, run, part, parameter, levels, n AS samples, spread,
    if(between_levels + within_levels > rounding, between_levels / (between_levels + within_levels), NULL) AS variance_share,
    if(n > levels AND variance_share IS NOT NULL, greatest(1 - (1 - variance_share) * (n - 1) / (n - levels), 0), NULL) AS importance
FROM sums
ORDER BY run, run_id, importance DESC NULLS LAST, parameter
