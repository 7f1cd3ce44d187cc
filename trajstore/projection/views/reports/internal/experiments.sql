-- The chosen runs, each with its experiment.
CREATE MACRO internal.experiments(pattern) AS TABLE SELECT run_id, experiment FROM internal.chosen_runs(pattern)
