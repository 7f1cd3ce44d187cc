-- The runs that a name, a glob or a comma-separated list of ids stands for.
CREATE MACRO internal.chosen_runs(pattern) AS TABLE
FROM internal.run_names
WHERE run = pattern OR run GLOB pattern OR run_id IN (SELECT unnest(string_split(pattern, ',')))
