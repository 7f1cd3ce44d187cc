-- The rule for `resolved_runs`.
SELECT
    run_id,
    coalesce(r.run, i.run) AS run,
    coalesce(r.kind, i.kind) AS kind,
    coalesce(r.scope, i.scope, 'run:' || run_id) AS scope,
    CASE
        WHEN r.scope IS NULL AND i.run_id IS NULL
            THEN 'an earlier trajstore recorded it without the settings of its jobs; ingest its folder'
        WHEN r.scope IS NULL THEN i.scope_note
        WHEN r.scope = 'run:' || run_id AND r.kind = 'sweep' THEN 'it was recorded without a scope'
    END AS scope_note,
    if(r.kind = 'episodes', NULL, i.path) AS source,
    coalesce(r.direction, c.direction, 'maximize') AS direction,
    coalesce(r.started_at, i.started_at) AS started_at,
    w.alive_until,
    w.last_state,
    run_id IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only) AS retracted,
    i.workload,
    coalesce(c.system, i.system) AS system,
    i.metric_names,
    i.settings,
    c.space,
    c.space_size,
    c.gpus_per_node
FROM internal.ingested_runs i
FULL JOIN (
    SELECT * REPLACE (if(run_id IN (SELECT run_id FROM internal.recordings WHERE outdated), NULL, scope) AS scope)
    FROM internal.recorded_runs
) r USING (run_id)
LEFT JOIN (
    SELECT
        run_id,
        max(alive_until) FILTER (NOT finished) AS alive_until,
        CASE WHEN arg_max(finished, opened_at) THEN 'finished' ELSE 'presumed dead' END AS last_state
    FROM internal.run_writers
    GROUP BY run_id
) w USING (run_id)
LEFT JOIN internal.run_configs c USING (run_id)
