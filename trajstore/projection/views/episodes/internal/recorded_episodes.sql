-- The start of every episode that was recorded from Python, once.
SELECT DISTINCT ON (episode) episode, run_id, roles_id, seed, metadata, time_ns AS started_at
FROM internal.episode_starts
