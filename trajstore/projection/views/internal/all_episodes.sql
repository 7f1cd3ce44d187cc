-- Every episode's start, once.
SELECT DISTINCT ON (episode) episode, run_id, roles_id, seed::HUGEINT AS seed, metadata, time_ns AS started_at
FROM internal.episode_starts
