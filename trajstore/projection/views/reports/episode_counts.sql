-- The episodes of each experiment, by how they ended, with the joint rewards of the finished ones. Experiments are
-- as in the view runs. `left_out` are finished episodes whose reward is not finite. `retracted_episodes` were withdrawn,
-- on their own or with their run, and are in no other figure. `unknown_ending` have finished, but nothing says how, as
-- in a monitor file of Stable Baselines3.
CREATE MACRO episode_counts(pattern) AS TABLE
WITH
    chosen AS MATERIALIZED (FROM internal.chosen_runs(pattern) WHERE run_kind = 'episodes' OR NOT pooled),
    played AS MATERIALIZED (
        SELECT run_id, episode_id, position, steps, joint_reward, terminated, truncated, finished, retracted
        FROM episodes SEMI JOIN chosen USING (run_id)
    ),
    withdrawn AS (SELECT experiment, count(*) AS n FROM played JOIN chosen USING (run_id) WHERE retracted GROUP BY experiment)
SELECT
    experiment,
    coalesce(list(DISTINCT run_id ORDER BY run_id) FILTER (NOT run_retracted), list(DISTINCT run_id ORDER BY run_id)) AS run_ids,
    count(episode_id) AS episodes,
    count(*) FILTER (terminated) AS terminated,
    count(*) FILTER (truncated AND NOT terminated) AS truncated,
    count(*) FILTER (NOT finished) AS unfinished,
    count(*) FILTER (finished AND NOT isfinite(joint_reward)) AS left_out,
    coalesce(sum(steps), 0)::BIGINT AS steps,
    avg(steps) FILTER (finished) AS mean_steps,
    avg(joint_reward) FILTER (finished AND isfinite(joint_reward)) AS mean_reward,
    max(joint_reward) FILTER (finished AND isfinite(joint_reward)) AS best_reward,
    arg_max(episode_id, (joint_reward, -position, run_id)) FILTER (finished AND isfinite(joint_reward)) AS best_episode,
    coalesce(any_value(n), 0) AS retracted_episodes,
    count(*) FILTER (finished AND terminated IS NOT TRUE AND truncated IS NOT TRUE) AS unknown_ending
FROM chosen
LEFT JOIN (FROM played WHERE NOT retracted) USING (run_id)
LEFT JOIN withdrawn USING (experiment)
GROUP BY experiment
ORDER BY experiment
