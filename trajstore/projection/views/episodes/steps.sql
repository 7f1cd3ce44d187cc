-- One row per call in an episode, rejected ones included. The observation is the one that followed the action.
SELECT
    internal.trial_id(episode) AS episode_id,  -- The episode's id.
    position,  -- The order within the episode, from 0.
    step,  -- The shared step counter after the call, from 1. A rejected call does not advance it.
    agent,  -- The agent or role that acted; NULL in a single-agent episode.
    action,  -- The action.
    observation,  -- The next observation. A large array is replaced by a placeholder with its dtype and shape.
    raw_reward,  -- The environment's reward.
    reward,  -- The credited reward: the raw reward after the roles table is applied, and 0 for a rejected call.
    terminated,  -- Whether the environment reached a terminal state for this agent.
    truncated,  -- Whether it was cut off instead, as by a time limit.
    rejection IS NOT NULL AS rejected,  -- Whether the call was refused.
    coalesce(info, '{}'::JSON) AS info,  -- Free-form information.
    rejection,  -- Why the call was refused.
    run_id  -- The id of the episode's run.
FROM internal.all_steps
WHERE position >= 0
