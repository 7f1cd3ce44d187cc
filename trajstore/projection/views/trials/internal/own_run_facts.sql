-- What the events say about each run id. `given` is the experiment that its format gave, and `declared` its setting.
-- `has_only` is set if nothing but saved files, or logged values and files, was recorded under it.
SELECT
    run_id,
    coalesce(r.run, i.run, l.run) AS run,
    coalesce(r.kind, i.kind, 'curve') AS kind,
    coalesce(r.scope, i.scope, 'run:' || run_id) AS scope,
    CASE
        WHEN coalesce(r.kind, i.kind, 'curve') = 'curve' THEN NULL
        WHEN r.scope IS NULL AND i.run_id IS NULL
            THEN 'an earlier trajstore recorded it without the settings of its jobs; ingest its folder'
        WHEN r.scope IS NULL THEN i.scope_note
        WHEN r.scope = 'run:' || run_id AND r.kind = 'sweep' THEN 'it was recorded without a scope'
    END AS scope_note,
    if(r.kind = 'episodes', NULL, i.path) AS source,
    coalesce(r.direction, c.direction, internal.assumed_direction(c.reward_name)) AS direction,
    coalesce(r.started_at, i.started_at, l.started_at) AS started_at,
    w.heartbeats,
    w.last_state,
    run_id IN (SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only) AS retracted,
    i.workload,
    coalesce(c.system, i.system) AS system,
    i.metric_names,
    i.settings,
    c.space,
    c.space_size,
    c.gpus_per_node,
    coalesce(c.objectives, to_json([{
        name: coalesce(c.reward_name, 'reward'),
        direction: coalesce(r.direction, c.direction, internal.assumed_direction(c.reward_name)),
        assumed: coalesce(r.direction, c.direction) IS NULL AND c.reward_name <> 'reward' IS TRUE
    }])) AS objectives,
    coalesce(i.traits, '') AS traits,
    r.run IS NOT NULL OR i.run IS NULL AS is_recorded,
    if(r.run IS NULL AND i.run IS NULL, if(l.only_saved, 'files', 'values'), NULL) AS has_only,
    i.experiment AS given,
    nullif(concat(
        i.setting,
        d.setup,
        nullif(coalesce(r.scope, i.scope), 'run:' || run_id),
        if(i.experiment IS NULL, coalesce(r.direction, c.direction, 'maximize') || coalesce(c.reward_name, ''), NULL)
    ), '') AS declared
FROM internal.ingested_runs i
FULL JOIN (
    SELECT * REPLACE (if(run_id IN (SELECT run_id FROM internal.recordings WHERE outdated), NULL, scope) AS scope)
    FROM internal.recorded_runs
) r USING (run_id)
FULL JOIN (
    SELECT run_id, any_value(run) AS run, min(time_ns) AS started_at, bool_and(writer IS NULL) AS only_saved
    FROM internal.openings WHERE kind = 'curve' GROUP BY run_id
) l USING (run_id)
LEFT JOIN (
    SELECT
        run_id,
        arg_max(concat(agent_id, list_sort(list_filter(
            map_entries(hyperparameters::MAP(VARCHAR, VARCHAR)), lambda entry: NOT regexp_matches(entry.key, '(?i)(^|[^a-z])seed$')
        ))::VARCHAR), time_ns) AS setup
    FROM internal.declarations
    GROUP BY run_id
) d USING (run_id)
LEFT JOIN (
    SELECT
        run_id,
        list_sort(list([last_seen, alive_until]) FILTER (NOT finished)) AS heartbeats,
        CASE WHEN arg_max(finished, opened_at) THEN 'finished' ELSE 'presumed dead' END AS last_state
    FROM internal.run_writers
    GROUP BY run_id
) w USING (run_id)
LEFT JOIN (SELECT *, read_options ->> 0 AS reward_name FROM internal.run_configs) c USING (run_id)
