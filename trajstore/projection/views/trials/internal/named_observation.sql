-- An observation as an object of named metrics. If `names` does not fit a list, its members are called observation.0,
-- observation.1 and so on.
CREATE MACRO internal.named_observation(observation, names) AS
    CASE
        WHEN observation IS NULL OR starts_with(observation, '{') THEN observation
        WHEN NOT starts_with(observation, '[') THEN json_object('observation', observation)
        WHEN list_unique(names) = len(names) AND json_array_length(observation) = len(names)
            THEN internal.metrics(observation, names)
        ELSE to_json(map_from_entries(
            list_transform(json_extract(observation, '$[*]'), lambda member, place: ('observation.' || (place - 1), member))
        ))
    END
