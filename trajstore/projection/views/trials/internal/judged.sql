-- The trials of a view as `records` stores them. Retracting a trial also retracts the cache hits that copied it.
CREATE MACRO internal.judged(trials_view) AS TABLE
WITH
    withdrawn AS MATERIALIZED (
        SELECT
            coalesce(list(run_id) FILTER (trial IS NULL AND NOT cache_only), []) AS run_ids,
            coalesce(list(trial) FILTER (trial IS NOT NULL AND NOT cache_only), []) AS trial_keys,
            map_from_entries(list((run_id, made_ns)) FILTER (trial IS NULL AND cache_only)) AS uncached_until,
            coalesce(list(trial) FILTER (trial IS NOT NULL AND cache_only), []) AS uncached_trial_keys
        FROM internal.retracted
    )
SELECT
    u.* EXCLUDE (cloudai_config) REPLACE (to_json(metric_names) AS metric_names),
    internal.metrics(observation, metric_names) AS metrics,
    coalesce(cloudai_config, if(env_params IS NULL, NULL, internal.settings_of(action, env_params))) AS config,
    u.run_id IN (SELECT unnest(run_ids) FROM withdrawn)
        OR u.trial IN (SELECT unnest(trial_keys) FROM withdrawn)
        OR coalesce(u.copy_of_run, '') IN (SELECT unnest(run_ids) FROM withdrawn)
        OR coalesce(u.copy_of, u.trial) IN (SELECT unnest(trial_keys) FROM withdrawn) AS retracted,
    -- Stopping the reuse of a run leaves its later trials reusable, or a job that is run again would never be cached.
    (coalesce(u.order_ns, 0) <= (SELECT uncached_until FROM withdrawn)[u.run_id]) IS TRUE
        OR u.trial IN (SELECT unnest(uncached_trial_keys) FROM withdrawn) AS kept_from_cache
FROM query_table(trials_view) u
