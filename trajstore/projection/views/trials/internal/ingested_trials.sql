-- Ingested rows joined to their sidecars. While a sidecar has not arrived, its row is not settled.
SELECT
    l.source, l.generation, l.root, l.ordinal, l.chain, l.line, l.tail, l.whole, l.contested, l.has_sidecars, l.facts,
    l.reading, l.reason, l.text,
    l.position AS line_position,
    l.step AS line_step,
    l.env_params AS line_env_params,
    l.env_digest AS line_env_digest,
    l.extra AS line_extra,
    f.run_id,
    f.run,
    l.trial,
    coalesce(l.study_attempt, v.attempt, l.generation) AS attempt,
    if(l.study_attempt IS NULL, l.position, l.step) AS position,
    coalesce(l.step, l.position) AS step,
    l.action,
    coalesce(l.env_params, a.env_params) AS env_params,
    l.observation,
    v.metric_names,
    coalesce(l.extra, a.extra) AS extra,
    l.exact,
    l.reward,
    CASE
        WHEN l.status IS NOT NULL THEN l.status
        WHEN a.job_state <> 'COMPLETED' THEN 'failed'
        WHEN v.failure_value IS NULL THEN 'ok'
        WHEN list_contains(internal.numbers(l.observation), v.failure_value) THEN 'failed'
        ELSE 'ok'
    END AS status,
    l.error,
    nullif(contains(f.traits, 'over-time') AND NOT (contains(f.traits, 'one-trial') AND l.is_last IS TRUE), false) AS interim,
    a.copy_of IS NOT NULL AS cached,
    a.copy_of,
    l.action_digest,
    CASE WHEN l.env_params IS NULL THEN a.env_digest ELSE l.env_digest END AS env_digest,
    -- A row whose job is less well known than those of its run does not share their scope.
    if(
        v.scope IS NOT NULL AND (a.job_source = v.job_source OR (a.job_source IS NULL AND a.settings_digest IS NULL)),
        v.scope,
        'run:' || f.run_id
    ) AS scope,
    coalesce(v.given_system, a.system, v.system) AS job_system,
    if(a.job_source = 'script', '{}', v.stand_in) AS job_settings,
    -- The twin of trajstore.jobs.job_key.
    if(
        v.job_source IS NULL OR a.disputed,
        NULL,
        md5(a.job_digest || chr(10) || job_system || chr(10) || v.labels || chr(10) || job_settings)
    ) AS cloudai_key,
    if(a.config IS NULL, NULL, internal.job_config(a.config, job_system, v.labels, job_settings)) AS cloudai_config,
    v.reward_function,
    a.path,
    a.job_id,
    a.node_info,
    l.whole
        AND l.final IS NOT FALSE
        AND (l.concludes IS NOT FALSE OR NOT contains(f.traits, 'over-time'))
        AND a.disputed IS NOT TRUE
        AND a.unproven IS NOT TRUE
        AND (v.described IS TRUE OR NOT l.has_sidecars)
        AND (v.env_declared IS NOT TRUE OR l.env_params IS NOT NULL OR (a.env_params IS NOT NULL AND a.env_sure))
        AND (v.slurm IS NOT TRUE OR a.job_state IS NOT NULL) AS settled,
    coalesce(a.elapsed_s, l.elapsed_s) AS elapsed_s,
    a.job_state,
    a.nodes,
    a.gpu,
    coalesce(a.ended_at, l.ended_at) AS ended_at,
    coalesce(a.ended_at, l.ended_at, f.started_at) AS measured_at,
    coalesce(f.started_at, f.first_seen) AS order_ns,
    coalesce(l.study_attempt, v.attempt, l.generation) << 40 | if(l.study_attempt IS NULL, l.position, l.step) AS order_within
FROM internal.current_lines l
JOIN (FROM internal.files WHERE used AND has_trials) f ON l.source = f.source
LEFT JOIN internal.attempts v ON l.source = v.source AND l.generation = v.generation AND l.root = v.root
LEFT JOIN internal.latest_annotations a ON l.source = a.source AND l.chain = a.chain
WHERE l.reason IS NULL AND NOT l.superseded AND coalesce(v.kind, 'trials') = 'trials'
