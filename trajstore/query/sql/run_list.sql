SELECT
    r.run, r.run_id, r.kind, r.state,
    coalesce(t.trials, 0) AS trials,
    coalesce(t.failed, 0) AS failed,
    coalesce(t.cached, 0) AS cached,
    if(r.direction = 'minimize', t.lowest, t.highest) AS best_reward,
    r.direction, r.scope, r.scope_note, r.source, r.experiment, r.tags, r.note, r.objectives
FROM runs r
LEFT JOIN (
    SELECT
        run_id,
        count(*) AS trials,
        count(*) FILTER (status = 'failed') AS failed,
        count(*) FILTER (cached) AS cached,
        min(reward) FILTER (status = 'ok' AND NOT retracted AND NOT isnan(reward)) AS lowest,
        max(reward) FILTER (status = 'ok' AND NOT retracted AND NOT isnan(reward)) AS highest
    FROM internal.all_trials
    GROUP BY run_id
) t USING (run_id)
ORDER BY r.run, r.run_id
