-- The run, seed and metadata of each episode in $ids, in the order in which they were recorded.
SELECT internal.trial_id(episode) AS episode_id, episode, run, seed, metadata
FROM internal.all_episodes
WHERE internal.trial_id(episode) IN (SELECT unnest(string_split($ids, ',')))
ORDER BY run, position, episode
