-- The rejected calls of each experiment by role, action and `cause`, which is "not allowed" or "after the end".
CREATE MACRO rejected_calls(pattern) AS TABLE
SELECT experiment, agent, label AS action, cause, count(*) AS calls, min(rejection) AS example
FROM (
    SELECT
        experiment, agent, rejection,
        internal.action_label(action, action_field) AS label,
        if(position > min(position) FILTER (ends) OVER (PARTITION BY episode), 'after the end', 'not allowed') AS cause
    FROM internal.all_steps JOIN internal.experiments(pattern) USING (run_id)
    WHERE (ends OR rejection IS NOT NULL) AND NOT internal.is_retracted_episode(run_id, episode)
)
WHERE rejection IS NOT NULL
GROUP BY experiment, agent, label, cause
ORDER BY experiment, calls DESC, agent, label, cause
