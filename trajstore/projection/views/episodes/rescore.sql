-- Each episode of the chosen runs, rescored with the roles table `roles_json`: one row per episode and role of that
-- table, with the episode's joint reward. `disallowed` counts the accepted calls that this table would refuse. A return
-- is NULL if a file gave only credited rewards and no raw ones. Retracted episodes are left out.
CREATE MACRO rescore(pattern, roles_json) AS TABLE
WITH
    returns AS (
        SELECT
            episode_id,
            agent,
            if(bool_or(reward IS NULL AND stored_reward IS NOT NULL), NULL, coalesce(sum(reward), 0)) AS total,
            coalesce(sum(stored_reward), 0) AS stored,
            count(*) FILTER (NOT allowed AND NOT rejected) AS disallowed
        FROM rescored_steps(pattern, roles_json)
        GROUP BY episode_id, agent
    ),
    members AS (
        SELECT run_id, run, internal.trial_id(episode) AS episode_id, unnest(json_keys(roles_json::JSON, '$.roles')) AS agent
        FROM internal.all_episodes SEMI JOIN internal.chosen_runs(pattern) USING (run_id)
        WHERE NOT internal.is_retracted_episode(run_id, episode)
    )
SELECT
    run_id, run, episode_id, agent,
    if(r.disallowed IS NULL, 0, r.total) AS credited_return,
    coalesce(r.stored, 0) AS stored_return,
    if(count(credited_return) OVER episode = count(*) OVER episode, avg(credited_return) OVER episode, NULL) AS joint_reward,
    coalesce(r.disallowed, 0) AS disallowed
FROM members LEFT JOIN returns r USING (episode_id, agent)
WINDOW episode AS (PARTITION BY episode_id)
ORDER BY run, episode_id, agent
