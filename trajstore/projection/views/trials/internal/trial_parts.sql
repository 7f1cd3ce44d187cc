-- The trials of the chosen runs, with each part as a JSON object.
CREATE MACRO internal.trial_parts(pattern) AS TABLE
SELECT
    r.run, attempt, position, step, status, cached, retracted, reward, elapsed_s, run_id,
    internal.identity(action_digest, env_digest, components_digest) AS identity,
    internal.trial_id(trial) AS trial_id,
    action,
    env_params,
    internal.named_observation(observation, metric_names) AS metrics,
    extra
FROM internal.all_trials JOIN internal.chosen_runs(pattern) r USING (run_id)
