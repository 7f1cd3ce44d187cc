-- Each action of each chosen run or experiment, aggregated over its repeats and env_params and ranked by the mean of
-- its finite samples, with a 95% Student's t interval for that mean.
-- `failures` counts its failed trials, which are not samples.
CREATE MACRO configurations(pattern, metric := 'reward', goal := NULL, conditions := []) AS TABLE
WITH grouped AS (
    SELECT
        subject,
        any_value(action) AS action,
        count(sample) AS samples,
        count(*) FILTER (status = 'failed' AND NOT retracted) AS failures,
        avg(sample) AS mean,
        stddev_samp(sample) AS stddev,
        min(sample) AS lowest,
        max(sample) AS highest,
        avg(badness) FILTER (sample IS NOT NULL) AS mean_badness,
        min((turn, order_ns, order_within)) AS first_tried
    FROM (
        SELECT *, if(ranked AND abs(value) < 1e150, value, NULL) AS sample
        FROM internal.scored(pattern, metric, goal, conditions)
        WHERE NOT repeat
    )
    GROUP BY subject, action_digest
    HAVING samples > 0
)
SELECT
    run_id,
    run,
    row_number() OVER (PARTITION BY subject ORDER BY mean_badness, samples DESC, first_tried) AS rank,
    action, samples, failures, mean, stddev,
    mean - internal.student_t(samples - 1) * stddev / sqrt(samples) AS ci_low,
    mean + internal.student_t(samples - 1) * stddev / sqrt(samples) AS ci_high,
    lowest, highest, experiment
FROM grouped JOIN internal.subject_names(pattern) USING (subject)
