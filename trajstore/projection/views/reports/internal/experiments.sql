-- The chosen runs, each with its experiment. An experiment that is asked for as a whole leaves out its retracted runs,
-- unless it has no others.
CREATE MACRO internal.experiments(pattern) AS TABLE
FROM internal.chosen_runs(pattern) QUALIFY NOT (pooled AND run_retracted) OR bool_and(run_retracted) OVER (PARTITION BY experiment)
