-- The subjects, as in trajstore.log.excerpts, that the kept runs need: a kind, and a number or a text as the key.
SELECT 'source', source, NULL FROM internal.reads WHERE run_id IN {kept}
UNION
-- A file that also has a left-out run is not read to its end, as far as the copy goes.
SELECT 'check', source, NULL FROM internal.reads WHERE run_id IN {kept}
AND path NOT IN (SELECT path FROM internal.reads WHERE run_id IN {others})
UNION
SELECT 'writer', writer, NULL FROM internal.openings WHERE run_id IN {kept}
UNION
SELECT 'trial', trial, NULL FROM internal.recordings WHERE run_id IN {kept} AND outdated
UNION
SELECT 'episode', episode, NULL FROM internal.episode_starts WHERE run_id IN {kept}
UNION
SELECT 'roles', NULL, roles_id FROM internal.episode_starts WHERE run_id IN {kept}
UNION
SELECT 'roles', NULL, roles_id FROM internal.configurations WHERE run_id IN {kept}
