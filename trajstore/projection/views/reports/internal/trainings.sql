-- The members of the chosen experiments, numbered. Each is called by its first run, preferably one that has only curves.
-- It is a seed, unless it `is_trial` of a sweep. Retracted runs are left out.
CREATE MACRO internal.trainings(pattern) AS TABLE
SELECT
    row_number() OVER (ORDER BY experiment, member)::INTEGER AS training,
    experiment,
    list(run_id ORDER BY run_kind <> 'curve', run, run_id) AS run_ids,
    first(run ORDER BY run_kind <> 'curve', run, run_id) AS run,
    bool_or(contains(traits, 'one-trial')) AS is_trial,
    first(objectives ORDER BY run_kind <> 'sweep', run, run_id) AS objectives,
    first(run_direction ORDER BY run_kind <> 'sweep', run, run_id) AS run_direction
FROM internal.experiments(pattern)
GROUP BY experiment, member
