-- The facts of one episode, with its neighbours in its run.
SELECT
    internal.trial_id(episode) AS episode_id, run_id, run, position, seed, steps, total_reward, joint_reward, metadata,
    {ending} AS ending,
    is_summed, roles AS declared_roles,
    strftime(make_timestamp(started_at // 1000), '%Y-%m-%d %H:%M:%S') AS started,
    internal.is_retracted_episode(run_id, episode) AS retracted,
    coalesce(
        (SELECT w.reason FROM internal.retracted_items w WHERE w.kind = 'episode' AND w.key = internal.trial_id($episode::BIGINT)),
        (SELECT arg_max_null(w.reason, w.time_ns) FROM internal.withdrawals w WHERE w.run_id = e.run_id AND w.trial IS NULL)
    ) AS retraction_reason,
    (SELECT r.experiment FROM internal.resolved_runs r WHERE r.run_id = e.run_id) AS experiment,
    (SELECT internal.trial_id(min(o.episode)) FROM internal.resolved_episodes o WHERE o.run_id = e.run_id AND o.position = e.position - 1) AS earlier,
    (SELECT internal.trial_id(min(o.episode)) FROM internal.resolved_episodes o WHERE o.run_id = e.run_id AND o.position = e.position + 1) AS later,
    (SELECT coalesce(max(s.position) + 1, 0) FROM internal.all_steps s WHERE s.episode = $episode) AS calls
FROM internal.resolved_episodes e
WHERE episode = $episode
