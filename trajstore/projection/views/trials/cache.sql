-- One row per scope and identity that a lookup would hit: the earliest sample, and statistics over all samples.
SELECT
    scope,  -- Where the result may be reused.
    identity,  -- Join on this and scope to look many trials up at once.
    arg_min(action, trial_order) AS action,  -- The configuration.
    arg_min(coalesce(env_params, '{}'::JSON), trial_order) AS env_params,  -- The sampled environment values.
    arg_min_null(reward, trial_order) AS reward,  -- The reward of the earliest sample, which is the hit.
    arg_min(run, trial_order) AS run,  -- The run of the earliest sample.
    arg_min(step, trial_order) AS step,  -- Its step.
    internal.trial_id(arg_min(trial, trial_order)) AS trial_id,  -- Its id in trials.
    count(*) AS samples,  -- How often it was measured. Cached repeats do not count.
    avg(reward) FILTER (NOT isnan(reward)) AS mean_reward  -- The mean over the samples, without NaN and NULL.
FROM internal.reusable
GROUP BY scope, identity
