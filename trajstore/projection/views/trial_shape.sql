-- The columns that flat_trials gives for the chosen runs, to be kept with SET VARIABLE shape = trial_shape(...).
CREATE MACRO trial_shape(pattern) AS (
    SELECT coalesce(json_group_object(part, columns), '{}')::VARCHAR
    FROM (
        SELECT part, json_group_object(name, type) AS columns
        FROM (FROM trial_fields(pattern) QUALIFY row_number() OVER (PARTITION BY part, lower(name) ORDER BY name) = 1 ORDER BY name)
        GROUP BY part
    )
)
