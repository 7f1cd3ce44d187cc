-- The runs that a name, a glob, an experiment's name or a comma-separated list of ids stands for.
CREATE MACRO internal.chosen_runs(pattern) AS TABLE
SELECT run_id, run, direction AS run_direction, objectives, experiment, member, traits
FROM internal.resolved_runs
WHERE run = pattern OR run GLOB pattern OR experiment = pattern OR run_id IN (SELECT unnest(string_split(pattern, ',')))
