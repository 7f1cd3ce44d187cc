-- The chosen runs that are not retracted, each with its experiment.
CREATE MACRO internal.experiments(pattern) AS TABLE
FROM internal.chosen_runs(pattern) WHERE NOT run_retracted
