-- How many finished episodes of each experiment took how many steps, in at most `bins` ranges of equal width.
CREATE MACRO episode_lengths(pattern, bins := 30) AS TABLE
SELECT
    experiment,
    fewest + (steps - fewest) // width * width AS from_steps,
    any_value(fewest + ((steps - fewest) // width + 1) * width - 1) AS to_steps,
    count(*) AS episodes,
    count(*) FILTER (truncated AND NOT terminated) AS truncated
FROM (
    SELECT
        experiment, steps, terminated, truncated,
        min(steps) OVER whole AS fewest,
        (max(steps) OVER whole - fewest) // greatest(bins, 1) + 1 AS width
    FROM episodes JOIN internal.experiments(pattern) USING (run_id)
    WHERE finished AND NOT retracted
    WINDOW whole AS (PARTITION BY experiment)
)
GROUP BY experiment, from_steps
ORDER BY experiment, from_steps
