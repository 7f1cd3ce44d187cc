-- The rule for `resolved_runs`, but for the experiments of internal.with_experiments.
FROM internal.run_places('internal.run_facts')
