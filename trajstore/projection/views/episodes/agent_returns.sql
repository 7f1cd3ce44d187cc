-- One row per episode and agent. A declared role has a row even if it never acted.
SELECT
    internal.trial_id(episode) AS episode_id,  -- The episode's id.
    agent,  -- The agent or role; NULL in a single-agent episode.
    count(*) FILTER (accepted AND action IS NOT NULL) AS steps,  -- Its accepted actions.
    count(*) FILTER (NOT accepted) AS rejected_calls,  -- Its rejected calls.
    if(bool_or(raw_reward IS NULL AND accepted AND reward IS NOT NULL), NULL, coalesce(sum(raw_reward) FILTER (accepted), 0))
        AS raw_return,  -- The sum of its raw rewards; NULL if a file gave only credited rewards.
    coalesce(sum(reward), 0) AS credited_return,  -- The sum of its credited rewards.
    run_id  -- The id of the episode's run.
FROM (
    SELECT episode, run_id, agent, action, raw_reward, reward, rejection IS NULL AS accepted
    FROM internal.all_steps
    WHERE position >= 0
    UNION ALL BY NAME
    SELECT episode, run_id, unnest(roles) AS agent FROM internal.all_episodes
)
GROUP BY episode, run_id, agent
