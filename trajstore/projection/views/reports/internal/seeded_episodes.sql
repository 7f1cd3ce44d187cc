-- The episodes of the chosen runs, each with its seed, which is a `member` and a `series`, and its `number` within that.
-- The runs of one member are workers that step side by side, so their episodes are merged by their own step counts.
-- A run has one series, unless all its episodes have a seed and each seed is used at least twice on average.
-- A retracted episode has no row, but the training did take its steps, so the later episodes keep their places.
CREATE MACRO internal.seeded_episodes(pattern) AS TABLE
WITH
    chosen AS MATERIALIZED (
        SELECT run_id, experiment, position, steps, joint_reward, finished, seed, member, retracted
        FROM episodes JOIN (SELECT run_id, experiment, member FROM internal.experiments(pattern)) USING (run_id)
    ),
    split AS (SELECT run_id FROM chosen GROUP BY run_id HAVING count(seed) = count(*) AND 2 * count(DISTINCT seed) <= count(*)),
    timed AS (
        SELECT *, sum(steps) OVER (PARTITION BY run_id, series ORDER BY position ROWS UNBOUNDED PRECEDING) AS own_steps
        FROM (SELECT *, if(run_id IN (FROM split), seed, NULL) AS series FROM chosen)
    )
SELECT
    experiment, member, series, run_id, steps, joint_reward, finished,
    row_number() OVER in_order - 1 AS number,
    (sum(steps) OVER in_order)::BIGINT AS env_steps
FROM timed
WINDOW in_order AS (PARTITION BY experiment, member, series ORDER BY own_steps, run_id, position ROWS UNBOUNDED PRECEDING)
QUALIFY NOT retracted
