-- The chosen runs, each with its experiment: its name without a part such as /seed3, -seed-3 or _seed=3.
CREATE MACRO internal.experiments(pattern) AS TABLE
SELECT run_id, coalesce(nullif(regexp_replace(run, '(?i)(^|[-_/., ])seed[-_= ]?\d+', ''), ''), 'seeds') AS experiment
FROM internal.chosen_runs(pattern)
