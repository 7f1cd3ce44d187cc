-- The trials of two runs or experiments, matched by job or else by identity. `first` and `second` are the means of the
-- ranked trials, and both are judged by the first's direction.
-- The `verdict` describes the second run: gain, regression, same, only_first or only_second. A trial that both runs
-- tried is a gain or a regression if only one run has a result for it, and no_result if neither has. If two CloudAI
-- runs differ in reward function or metrics, the second run's rewards are recomputed in the first run's way; where that
-- is impossible, the verdict is no_result.
CREATE MACRO compare_runs(first_run, second_run, metric := 'reward', goal := NULL, conditions := []) AS TABLE
SELECT
    verdict, first, second, change, relative_change, first_trials, second_trials, action,
    coalesce(env_params, '{}'::JSON) AS env_params,
    internal.identity(action_digest, env_digest, components_digest) AS identity
FROM internal.matched_jobs(first_run, second_run, metric, goal, conditions)
JOIN internal.all_trials USING (trial)
