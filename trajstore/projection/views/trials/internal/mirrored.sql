-- The rows that recorded runs also wrote to mirror files. `run_id` is the id that the mirror file gets when ingested.
-- An action with arrays has a different digest when read from a file, so its digest is NULL here and such rows are
-- matched by step and reward alone.
SELECT m.mirror AS run_id, r.step, r.reward, if(r.exact IS NULL, r.action_digest, NULL) AS action_digest
FROM (SELECT DISTINCT run_id, mirror FROM internal.openings WHERE mirror IS NOT NULL) m
JOIN internal.recordings r USING (run_id)
WHERE r.status <> 'rejected'
