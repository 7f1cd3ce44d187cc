-- How many finished episodes of each experiment took how many steps, in at most `bins` ranges of equal width.
-- Those that are neither `truncated` nor of `unknown_ending` have terminated.
CREATE MACRO episode_lengths(pattern, bins := 30) AS TABLE
SELECT
    experiment,
    fewest + (steps - fewest) // width * width AS from_steps,
    any_value(fewest + ((steps - fewest) // width + 1) * width - 1) AS to_steps,
    count(*) AS episodes,
    count(*) FILTER (truncated AND NOT terminated) AS truncated,
    count(*) FILTER (terminated IS NOT TRUE AND truncated IS NOT TRUE) AS unknown_ending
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
