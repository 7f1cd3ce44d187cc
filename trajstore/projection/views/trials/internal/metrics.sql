-- An observation as an object of named metrics, or NULL where its names are unknown or do not fit it.
CREATE MACRO internal.metrics(observation, names) AS
    CASE
        WHEN starts_with(observation, '{') THEN observation
        WHEN names IS NULL THEN NULL
        WHEN json_array_length(observation) = len(names) THEN to_json(map(names, json_extract(observation, '$[*]')))
    END
