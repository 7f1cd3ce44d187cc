-- The metrics, with the members of an unnamed list called observation.0, observation.1 and so on.
CREATE MACRO internal.named_observation(observation, names) AS
    internal.metrics(
        observation,
        coalesce(names, if(starts_with(observation, '['), list_transform(range(json_array_length(observation)::BIGINT), lambda i: 'observation.' || i), NULL))
    )
