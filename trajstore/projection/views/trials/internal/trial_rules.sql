-- The rule for the trials in `records`: every ingested or recorded trial, once.
-- Retracting a trial also retracts the cache hits that copied it.
WITH
    united AS (
        SELECT i.* FROM internal.ingested_trials i
        ANTI JOIN internal.mirrored m
            ON i.step = m.step AND i.run_id = m.run_id AND i.action_digest = coalesce(m.action_digest, i.action_digest)
            AND i.reward IS NOT DISTINCT FROM m.reward
        UNION ALL BY NAME
        SELECT * EXCLUDE (outdated), trial AS chain FROM internal.recorded_trials
    ),
    withdrawn AS MATERIALIZED (
        SELECT
            coalesce(list(run_id) FILTER (trial IS NULL AND NOT cache_only), []) AS run_ids,
            coalesce(list(trial) FILTER (trial IS NOT NULL AND NOT cache_only), []) AS trial_keys,
            map_from_entries(list((run_id, made_ns)) FILTER (trial IS NULL AND cache_only)) AS uncached_until,
            coalesce(list(trial) FILTER (trial IS NOT NULL AND cache_only), []) AS uncached_trial_keys
        FROM internal.retracted
    )
SELECT
    u.* EXCLUDE (job_system, job_settings, cloudai_config) REPLACE (to_json(metric_names) AS metric_names),
    internal.metrics(observation, metric_names) AS metrics,
    coalesce(cloudai_config, if(env_params IS NULL, NULL, internal.settings_of(action, env_params))) AS config,
    u.run_id IN (SELECT unnest(run_ids) FROM withdrawn)
        OR u.trial IN (SELECT unnest(trial_keys) FROM withdrawn)
        OR coalesce(u.copy_of_run, '') IN (SELECT unnest(run_ids) FROM withdrawn)
        OR coalesce(u.copy_of, u.trial) IN (SELECT unnest(trial_keys) FROM withdrawn) AS retracted,
    -- Stopping the reuse of a run leaves its later trials reusable, or a job that is run again would never be cached.
    (coalesce(u.order_ns, 0) <= (SELECT uncached_until FROM withdrawn)[u.run_id]) IS TRUE
        OR u.trial IN (SELECT unnest(uncached_trial_keys) FROM withdrawn) AS kept_from_cache
FROM united u
