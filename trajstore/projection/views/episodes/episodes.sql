-- One row per episode.
SELECT
    internal.trial_id(episode) AS episode_id,  -- The episode's id.
    run_id,  -- The id of its run.
    n.run,  -- The name of its run.
    coalesce(s.steps, 0) AS steps,  -- The final value of its step counter.
    coalesce(s.total, 0) AS total_reward,  -- The sum of the credited rewards of all agents.
    total_reward / coalesce(len(e.roles), greatest(s.agents, 1)) AS joint_reward,  -- total_reward divided by the number of declared roles, or else of agents.
    coalesce(s.terminated, false) AS terminated,  -- Whether it ended in a terminal state.
    coalesce(s.truncated, false) AS truncated,  -- Whether it was cut off.
    coalesce(s.finished, false) AS finished,  -- Whether it ended at all; false after a crash, or while it runs.
    row_number() OVER (PARTITION BY run_id ORDER BY e.started_at, e.number, episode) - 1 AS position,  -- The order within the run, from 0.
    e.seed,  -- The seed that it was reset with.
    e.observation AS first_observation,  -- The observation before the first action.
    coalesce(e.info, '{}'::JSON) AS info,  -- The info that came with the first observation.
    coalesce(e.metadata, '{}'::JSON) AS metadata,  -- What the recorder added, such as the environment's id.
    make_timestamp(e.started_at // 1000) AS started_at  -- When it began, in UTC; NULL if it was read from a file.
FROM internal.all_episodes e
JOIN internal.run_names n USING (run_id)
LEFT JOIN (
    SELECT
        episode,
        max(step) AS steps,
        sum(reward) AS total,
        count(DISTINCT agent) AS agents,
        bool_or(ends AND terminated) AS terminated,
        bool_or(ends AND truncated) AS truncated,
        bool_or(ends) AS finished
    FROM internal.all_steps
    GROUP BY episode
) s USING (episode)
UNION ALL BY NAME
FROM internal.summed_episodes
