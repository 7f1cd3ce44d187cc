-- A sample of at most k trials of each chosen run or experiment, plus the trials whose trial_id is in `keep`, with the
-- columns of scored_trials. Trials are chosen by a hash of their id, so the sample is uniform and the same each time.
-- Up to `failed` failed trials are added, since a uniform sample would miss most of a few.
CREATE MACRO sampled_trials(pattern, k, metric := 'reward', goal := NULL, conditions := [], keep := [], failed := 0) AS TABLE
WITH picked AS (
    SELECT unnest(
        arg_min(trial, hash(trial), k)
            || coalesce((arg_min(trial, hash(trial), greatest(failed, 1)) FILTER (status = 'failed'))[:failed], [])
    ) AS trial
    FROM internal.all_trials JOIN internal.subjects(pattern) USING (run_id)
    WHERE NOT (pooled AND interim)
    GROUP BY subject
    UNION ALL
    SELECT ('0x' || unnest(keep::VARCHAR[]))::UBIGINT::BIT::BIGINT
)
SELECT
    value,
    ranked,
    -- include trial_columns
FROM internal.valued(pattern, metric, conditions) SEMI JOIN picked USING (trial)
