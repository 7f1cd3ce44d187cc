-- Every trial once. A cached repeat is withdrawn with the trial it repeats.
WITH
    united AS (
        SELECT i.* FROM internal.ingested_trials i
        ANTI JOIN internal.mirrored m
            ON i.step = m.step AND i.run_id = m.run_id AND i.action_digest = coalesce(m.action_digest, i.action_digest)
            AND i.reward IS NOT DISTINCT FROM m.reward
        UNION ALL BY NAME
        FROM internal.recorded_trials
    ),
    withdrawn AS MATERIALIZED (
        SELECT
            coalesce(list(run_id) FILTER (trial IS NULL), []) AS run_ids,
            coalesce(list(trial) FILTER (trial IS NOT NULL), []) AS trial_keys
        FROM internal.retracted
    )
SELECT
    u.*,
    u.run_id IN (SELECT unnest(run_ids) FROM withdrawn)
        OR u.trial IN (SELECT unnest(trial_keys) FROM withdrawn)
        OR coalesce(u.copy_of_run, '') IN (SELECT unnest(run_ids) FROM withdrawn)
        OR coalesce(u.copy_of, u.trial) IN (SELECT unnest(trial_keys) FROM withdrawn) AS retracted
FROM united u
