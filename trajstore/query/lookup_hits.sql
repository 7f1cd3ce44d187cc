-- The earliest reusable trial of an identity in each scope that has one, with its number of samples.
WITH earliest AS (
    SELECT scope, arg_min((run_id, trial), seniority) AS found, count(*) AS samples
    FROM internal.reusable
    WHERE action_digest = $action AND identity = $identity
    GROUP BY scope
)
SELECT
    t.run, t.step, t.reward, t.action, t.env_params, t.observation, t.metrics, e.samples,
    t.scope, t.identity, t.run_id, t.attempt, t.position, t.trial_id
FROM earliest e
JOIN trials t ON t.run_id = e.found[1] AND t.trial_id = internal.trial_id(e.found[2])
ORDER BY t.scope
