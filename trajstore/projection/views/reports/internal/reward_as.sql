-- A trial's reward as computed by another CloudAI run, with the reward function `their_function` and the metrics
-- `their_names`.
CREATE MACRO internal.reward_as(their_function, their_names, reward, reward_function, metrics) AS
    CASE
        WHEN their_function IS NULL OR reward_function IS NULL THEN reward
        WHEN their_function = reward_function AND their_names = json_keys(metrics) THEN reward
        ELSE internal.cloudai_reward(
            their_function,
            list_transform(their_names, lambda name: TRY_CAST((metrics::MAP(VARCHAR, JSON))[name] AS DOUBLE))
        )
    END
