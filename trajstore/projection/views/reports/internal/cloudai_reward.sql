-- The reward that one of CloudAI's built-in reward functions computes from the list of metrics `m`. NULL for any other
-- function, or if a metric is missing.
CREATE MACRO internal.cloudai_reward(name, m) AS
    CASE
        WHEN m IS NULL OR list_count(m) < len(m) THEN NULL
        WHEN name = 'identity' THEN m[1]
        WHEN name = 'negative' THEN -m[1]
        WHEN name = 'inverse' THEN if(m[1] = 0, 0, 1 / m[1])
        -- These read the time to the first token, the latency between tokens and the throughput.
        WHEN name = 'ai_dynamo_weighted_normalized' THEN 0.45 * (0.3 / m[1]) + 0.1 * (0.02 / m[2]) + 0.45 * (m[3] / 50)
        WHEN name = 'ai_dynamo_ratio_normalized' AND least(m[1], m[2], m[3]) > 0 THEN m[3] / 1000 / (m[1] * (m[2] / 0.03))
        WHEN name = 'ai_dynamo_log_scale' AND least(m[1], m[2], m[3]) > 0
            THEN ln(m[3] + 1) - 0.7 * ln(m[1] + 1) - 0.1 * ln(m[2] + 1)
    END
