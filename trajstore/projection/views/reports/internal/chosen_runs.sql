-- The runs that a name, a glob, an experiment's name or a comma-separated list of ids stands for. They are `pooled` if
-- they were asked for as an experiment: by its name, or by any pattern after the prefix "experiment:". A run's name
-- hides an equal name of an experiment, unless a user has moved runs into that experiment.
CREATE MACRO internal.chosen_runs(pattern) AS TABLE
SELECT
    run_id, run, direction AS run_direction, objectives, experiment, member, traits,
    kind AS run_kind, retracted AS run_retracted, started_at AS run_started_at,
    by_experiment OR (experiment = wanted AND (bool_or(moved_to = wanted) OVER () IS TRUE OR NOT bool_or(run = wanted) OVER ()))
        AS pooled
FROM (
    SELECT
        *,
        starts_with(pattern, 'experiment:') AND NOT bool_or(starts_with(run, 'experiment:') AND (run = pattern OR run GLOB pattern)) OVER ()
            AS by_experiment,
        if(by_experiment, pattern[12:], pattern) AS wanted
    FROM internal.resolved_runs
)
WHERE run = pattern OR experiment = wanted OR if(by_experiment, experiment, run) GLOB wanted
    OR run_id IN (SELECT unnest(string_split(regexp_replace(pattern, '^experiment:', ''), ',')))
QUALIFY pooled OR run = pattern OR experiment <> wanted OR run GLOB wanted OR contains(wanted, run_id)
