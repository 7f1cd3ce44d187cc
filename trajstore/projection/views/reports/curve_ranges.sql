-- Each seed's or trial's curves, or only those in the list `names`, cut into at most k ranges of steps, with the lowest,
-- mean and highest finite value of each. `step` is the mean of its steps. This is few enough rows to plot.
CREATE MACRO curve_ranges(pattern, k := 200, names := NULL) AS TABLE
WITH
    points AS MATERIALIZED (FROM internal.series(pattern, names) WHERE isfinite(value)),
    widths AS (
        SELECT training, name, min(step) AS began, if(count(DISTINCT step) <= k, 1, (max(step) - min(step)) // greatest(k, 1) + 1) AS width
        FROM points
        GROUP BY training, name
    ),
    ranges AS (
        SELECT training, trial, name, avg(step) AS middle, count(*) AS n, min(value) AS lowest, avg(value) AS mean, max(value) AS highest
        FROM points JOIN widths USING (training, name)
        GROUP BY training, trial, name, (step - began) // width
    )
SELECT experiment, name, run_ids[1] AS run_id, run, trial, middle AS step, n AS points, lowest, mean, highest
FROM ranges JOIN internal.trainings(pattern) USING (training)
ORDER BY experiment, name, run, run_id, trial, step
