-- The trials of the chosen runs, with each part as a map from names to JSON values.
-- `run` comes from the join, so a check that names it cannot be pushed down to the trials of other runs.
CREATE MACRO internal.trial_parts(pattern) AS TABLE
SELECT
    r.run, attempt, position, step, status, cached, retracted, reward, elapsed_s, run_id,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    internal.trial_id(trial) AS trial_id,
    action::MAP(VARCHAR, JSON) AS action,
    env_params::MAP(VARCHAR, JSON) AS env_params,
    internal.named_observation(observation, metric_names)::MAP(VARCHAR, JSON) AS metrics,
    extra::MAP(VARCHAR, JSON) AS extra
FROM internal.all_trials JOIN internal.chosen_runs(pattern) r USING (run_id)
