-- Each experiment's joint reward and episode length by episode number, in at most `points` ranges of episodes. Each run
-- counts as one seed, unless all its episodes have a seed and each seed is used at least twice on average: then each of
-- those seeds counts separately. `mean`, `lowest`, `highest` and the 95% interval are computed over the per-seed means.
-- The workers of one training are one seed together. Unfinished and retracted episodes, and rewards that are not
-- finite, are left out.
CREATE MACRO learning_curve(pattern, points := 100) AS TABLE
WITH
    stretches AS (
        SELECT *, number // (max(number) OVER (PARTITION BY experiment) // greatest(points, 1) + 1) AS stretch
        FROM internal.seeded_episodes(pattern)
    ),
    per_seed AS (
        SELECT
            experiment, stretch, min(number) AS first_number, max(number) AS last_number, count(*) AS counted,
            avg(joint_reward) AS reward, avg(steps) AS length
        FROM stretches
        WHERE finished AND isfinite(joint_reward)
        GROUP BY experiment, stretch, member, series
    )
SELECT
    experiment,
    min(first_number) AS first_episode,
    max(last_number) AS last_episode,
    count(*) AS seeds,
    sum(counted)::BIGINT AS episodes,
    avg(reward) AS mean,
    min(reward) AS lowest,
    max(reward) AS highest,
    mean - internal.student_t(seeds - 1) * stddev_samp(if(abs(reward) < 1e150, reward, NULL)) / sqrt(seeds) AS ci_low,
    2 * mean - ci_low AS ci_high,
    avg(length) AS mean_steps
FROM per_seed
GROUP BY experiment, stretch
ORDER BY experiment, stretch
