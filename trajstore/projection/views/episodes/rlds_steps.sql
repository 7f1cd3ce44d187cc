-- Episodes aligned as in RLDS: n actions give n + 1 rows, each with the observation that its action was taken on.
-- Retracted episodes are left out.
WITH began AS (
    SELECT episode, coalesce(metadata ->> 'per_agent' = 'true', false) AS per_agent
    FROM internal.all_episodes
    WHERE NOT internal.is_retracted_episode(run_id, episode)
), calls AS (
    SELECT
        s.*,
        per_agent,
        if(per_agent, agent, NULL) AS stream,
        s.position >= 0 AND (NOT per_agent OR action IS NOT NULL) AS acts,
        bool_or(ends) OVER (PARTITION BY episode) AS finished,
        any_value(observation) FILTER (s.position = -1) OVER (PARTITION BY episode) AS first_seen
    FROM internal.all_steps s
    JOIN began USING (episode)
    WHERE rejection IS NULL
), numbered AS (
    SELECT *, count(*) FILTER (acts) OVER (PARTITION BY episode, stream ORDER BY position) AS turn
    FROM calls
    WHERE position >= 0 OR NOT per_agent
), turns AS (
    SELECT
        episode, run_id, stream, finished, turn,
        any_value(agent) AS actor,
        any_value(action) AS taken,
        arg_max(observation, position) AS seen,
        sum(reward) AS earned,
        bool_or(terminated) AS terminal
    FROM (
        FROM numbered
        UNION ALL BY NAME
        SELECT DISTINCT
            episode, run_id, stream, finished, 0 AS turn, -2 AS position,
            if(per_agent, json_extract(first_seen, internal.pointer(stream)), NULL) AS observation
        FROM numbered
    )
    GROUP BY episode, run_id, stream, finished, turn
)
SELECT
    internal.trial_id(episode) AS episode_id,  -- The episode's id.
    stream AS agent_id,  -- The agent whose rows these are, if each agent has observations of its own; else NULL.
    turn AS position,  -- The order within the episode and agent_id, from 0.
    seen AS observation,  -- The observation that the action was taken on.
    lead(taken) OVER later AS action,  -- The action; NULL in the last row.
    lead(earned, 1, 0) OVER later AS reward,  -- The credited reward for the action; 0 in the last row.
    if(lead(terminal, 1, true) OVER later, 0, 1)::DOUBLE AS discount,  -- 0 before a terminal state and in the last row, else 1.
    turn = 0 AS is_first,  -- Whether this is the first observation.
    lead(turn) OVER later IS NULL AS is_last,  -- Whether this is the final observation.
    is_last AND coalesce(terminal, false) AS is_terminal,  -- Whether this is a terminal state. If it is false in the last row, the episode was cut off.
    NOT finished AS invalid,  -- Whether the episode is unfinished.
    lead(actor) OVER later AS agent,  -- The agent or role that took the action.
    run_id  -- The id of the episode's run.
FROM turns
WINDOW later AS (PARTITION BY episode, stream ORDER BY turn)
