-- The share of the metric's variance that each parameter's levels explain on their own (eta squared of a one-way
-- analysis of variance). `importance` is that share less what so many levels would explain by chance (epsilon
-- squared, at least 0); it is NULL when every sample has a level of its own or the metric never varies.
-- Interactions are not counted.
CREATE MACRO parameter_importance(pattern, metric := 'reward', conditions := [], at_most := NULL) AS TABLE
WITH effects AS (FROM parameter_effects(pattern, metric := metric, conditions := conditions, at_most := at_most))
FROM internal.importance('effects')
