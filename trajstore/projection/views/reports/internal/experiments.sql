-- The chosen runs, each with its experiment. An experiment that is asked for as a whole is without its retracted runs.
CREATE MACRO internal.experiments(pattern) AS TABLE
FROM internal.chosen_runs(pattern) WHERE NOT (pooled AND run_retracted)
