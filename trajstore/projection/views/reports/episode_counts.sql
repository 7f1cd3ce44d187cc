-- The episodes of each experiment, by how they ended, with the joint rewards of the finished ones. Experiments are
-- as in the view runs. `left_out` are finished episodes whose reward is not finite.
CREATE MACRO episode_counts(pattern) AS TABLE
SELECT
    experiment,
    list(DISTINCT run_id ORDER BY run_id) AS run_ids,
    count(episode_id) AS episodes,
    count(*) FILTER (terminated) AS terminated,
    count(*) FILTER (truncated AND NOT terminated) AS truncated,
    count(*) FILTER (NOT finished) AS unfinished,
    count(*) FILTER (finished AND NOT isfinite(joint_reward)) AS left_out,
    coalesce(sum(steps), 0)::BIGINT AS steps,
    avg(steps) FILTER (finished) AS mean_steps,
    avg(joint_reward) FILTER (finished AND isfinite(joint_reward)) AS mean_reward,
    max(joint_reward) FILTER (finished AND isfinite(joint_reward)) AS best_reward,
    arg_max(episode_id, (joint_reward, -position, run_id)) FILTER (finished AND isfinite(joint_reward)) AS best_episode
FROM internal.experiments(pattern) LEFT JOIN episodes USING (run_id)
WHERE run_kind = 'episodes' OR NOT pooled
GROUP BY experiment
ORDER BY experiment
