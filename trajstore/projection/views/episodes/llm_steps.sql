-- One row per step of an agent's trajectory that reports tokens or cost.
SELECT
    episode_id,  -- The episode's id.
    run_id,  -- The id of its run.
    position,  -- The step's position in steps.
    step,  -- Its step_id.
    info ->> 'model_name' AS model,  -- The step's model, or else the agent's.
    TRY_CAST(info ->> '$.metrics.prompt_tokens' AS BIGINT) AS prompt_tokens,  -- Input tokens, including cached ones.
    TRY_CAST(info ->> '$.metrics.cached_tokens' AS BIGINT) AS cached_tokens,  -- The input tokens that came from a cache.
    TRY_CAST(info ->> '$.metrics.completion_tokens' AS BIGINT) AS completion_tokens,  -- Output tokens.
    TRY_CAST(info ->> '$.metrics.cost_usd' AS DOUBLE) AS cost_usd,  -- The cost in US dollars.
    (info ->> 'is_copied_context') IS NOT DISTINCT FROM 'true' AS copied  -- Whether it repeats a step of an earlier trajectory.
FROM steps
WHERE coalesce(prompt_tokens, cached_tokens, completion_tokens, cost_usd) IS NOT NULL
