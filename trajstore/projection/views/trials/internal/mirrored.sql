-- The rows that recorded runs have also written to mirror files, by the id that such a file has as a run.
-- An action with arrays has another digest in a file, so there the step and the reward decide.
SELECT m.mirror AS run_id, r.step, r.reward, if(r.exact IS NULL, r.action_digest, NULL) AS action_digest
FROM (SELECT DISTINCT run_id, mirror FROM internal.openings WHERE mirror IS NOT NULL) m
JOIN internal.recordings r USING (run_id)
WHERE r.status <> 'rejected'
