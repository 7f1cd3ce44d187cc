-- Each curve of each chosen experiment, or only those in the list `names`. `last` is the mean over seeds of each seed's
-- last value, with a 95% Student's t interval if there are several; their last steps range from `shortest` to
-- `last_step`. `best` is the best single value, first logged at `best_step` by `best_run`. `points` counts a step of a
-- seed once, with the value logged last; `repeated` steps had other values before.
-- The trials of a sweep are not seeds: each has its own rows, with the `run_id`
-- and, for one of several trials in that run, the `trial`.
CREATE MACRO curve_summary(pattern, names := NULL, goal := NULL) AS TABLE
WITH
    points AS MATERIALIZED (FROM internal.series(pattern, names)),
    ends AS (
        SELECT
            training, trial, name, count(*) AS n, min(step) AS began, max(step) AS ended, arg_max(value, step) AS final,
            count(*) FILTER (is_repeated) AS repeats,
            min(value) FILTER (NOT isnan(value)) AS low,
            max(value) FILTER (NOT isnan(value)) AS high
        FROM points
        GROUP BY training, trial, name
    ),
    aimed AS MATERIALIZED (
        SELECT *, coalesce(goal, own.direction) AS direction, if(direction = 'minimize', low, high) AS peak
        FROM (
            SELECT
                ends.*, experiment, run, run_ids,
                if(is_trial OR trial IS NOT NULL, run_ids[1], NULL) AS run_id,
                -- A trial's intermediate values are those of its reward.
                internal.goal(if(trial IS NULL, name, 'reward'), objectives, run_direction) AS own
            FROM ends JOIN internal.trainings(pattern) USING (training)
        )
    ),
    peaks AS (
        SELECT p.training, p.trial, p.name, min(step) AS peak_step
        FROM points p
        JOIN aimed a ON p.training = a.training AND p.name = a.name AND p.trial IS NOT DISTINCT FROM a.trial AND value = peak
        GROUP BY p.training, p.trial, p.name
    ),
    summed AS (
        SELECT
            experiment, a.name, run_id, a.trial,
            count(*) AS seeds,
            list_sort(flatten(list(run_ids))) AS members,
            sum(n)::BIGINT AS points,
            sum(repeats)::BIGINT AS repeated,
            min(began) AS first_step,
            max(ended) AS last_step,
            min(ended) AS shortest,
            avg(final) AS last,
            if(bool_and(abs(final) < 1e150), stddev_samp(if(abs(final) < 1e150, final, NULL)), NULL) AS spread,
            if(min(a.direction) = max(a.direction), min(a.direction), NULL) AS agreed,
            goal IS NULL AND bool_and(own.assumed) AS assumed,
            arg_min({value: peak, step: peak_step, run: run}, (if(a.direction = 'minimize', peak, -peak), peak_step, run))
                FILTER (peak IS NOT NULL) AS top
        FROM aimed a
        LEFT JOIN peaks p ON p.training = a.training AND p.name = a.name AND p.trial IS NOT DISTINCT FROM a.trial
        GROUP BY experiment, a.name, run_id, a.trial
    )
SELECT
    experiment, name, run_id, trial, seeds, points, first_step, last_step, shortest, last,
    last - internal.student_t(seeds - 1) * spread / sqrt(seeds) AS ci_low,
    2 * last - ci_low AS ci_high,
    agreed AS direction,
    assumed,
    if(agreed IS NULL, NULL, top.value) AS best,
    if(agreed IS NULL, NULL, top.step) AS best_step,
    if(agreed IS NULL, NULL, top.run) AS best_run,
    members AS run_ids,
    repeated
FROM summed
ORDER BY experiment, name, run_id, trial
