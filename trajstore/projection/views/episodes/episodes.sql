-- One row per episode.
SELECT
    internal.trial_id(episode) AS episode_id,  -- The episode's id.
    run_id,  -- The id of its run.
    run,  -- The name of its run.
    steps,  -- The final value of its step counter.
    total_reward,  -- The sum of the credited rewards of all agents.
    joint_reward,  -- total_reward divided by the number of declared roles, or else of agents.
    terminated,  -- Whether it ended in a terminal state.
    truncated,  -- Whether it was cut off.
    finished,  -- Whether it ended at all; false after a crash, or while it runs.
    position,  -- The order within the run, from 0.
    seed,  -- The seed that it was reset with.
    observation AS first_observation,  -- The observation before the first action.
    coalesce(info, '{}'::JSON) AS info,  -- The info that came with the first observation.
    coalesce(metadata, '{}'::JSON) AS metadata,  -- What the recorder added, such as the environment's id.
    make_timestamp(started_at // 1000) AS started_at,  -- When it began, in UTC; NULL if it was read from a file.
    internal.is_retracted_episode(run_id, episode) AS retracted  -- Whether it is withdrawn, on its own or with its run.
FROM internal.resolved_episodes
WHERE run IS NOT NULL
