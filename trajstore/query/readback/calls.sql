-- The calls of the episodes in $ids, in that order. Actions, observations and infos are selected only for ingested
-- calls, because the exact values of recorded calls are read from the log.
WITH chosen AS (SELECT unnest(ids) AS id, generate_subscripts(ids, 1) AS rank FROM (SELECT string_split($ids, ',') AS ids))
SELECT
    s.episode,
    s.position,
    s.step,
    s.agent,
    s.reward::DOUBLE,
    s.terminated,
    s.truncated,
    s.ends,
    s.rejection IS NOT NULL,
    s.action IS NOT NULL,
    s.observation IS NOT NULL,
    s.batch,
    if(s.batch IS NULL, s.action, NULL),
    if(s.batch IS NULL, s.observation, NULL),
    if(s.batch IS NULL, s.info, NULL)
FROM internal.all_steps s
JOIN (
    SELECT episode, rank FROM internal.all_episodes JOIN chosen ON id = internal.trial_id(episode)
) c USING (episode)
ORDER BY c.rank, s.position
