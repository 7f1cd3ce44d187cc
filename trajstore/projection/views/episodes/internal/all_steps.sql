-- Every call of every episode whose start has arrived. Position -1 holds the first observation.
FROM internal.env_steps WHERE run_id IS NOT NULL
