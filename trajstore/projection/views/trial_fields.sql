-- The parameters, env_params, metrics and extra fields that the chosen runs have, each with a SQL type that fits all
-- its values without loss.
CREATE MACRO trial_fields(pattern) AS TABLE
WITH
    parts AS (
        SELECT
            unnest(['action', 'env_params', 'metrics', 'extra']) AS part,
            unnest([action, env_params, internal.named_observation(observation, metric_names), extra]) AS content
        FROM internal.all_trials SEMI JOIN internal.chosen_runs(pattern) USING (run_id)
    ),
    kinds AS (
        SELECT
            part,
            entry.key AS name,
            list(DISTINCT CASE
                WHEN regexp_full_match(entry.value, '-?\d{1,15}') THEN 'small'
                WHEN regexp_full_match(entry.value, '-?\d+') THEN if(TRY_CAST(entry.value::VARCHAR AS BIGINT) IS NULL, 'huge', 'large')
                ELSE json_type(entry.value)
            END) FILTER (entry.value IS NOT NULL AND entry.value::VARCHAR <> 'null') AS found
        FROM (SELECT part, unnest(map_entries(content::MAP(VARCHAR, JSON))) AS entry FROM parts)
        GROUP BY ALL
    )
SELECT
    part,
    name,
    CASE
        WHEN list_has_all(['small', 'large'], found) THEN 'BIGINT'
        WHEN list_has_all(['small', 'DOUBLE'], found) THEN 'DOUBLE'
        WHEN found IN (['BOOLEAN'], ['VARCHAR']) THEN found[1]
        ELSE 'JSON'
    END AS type
FROM kinds
ORDER BY list_position(['action', 'env_params', 'metrics', 'extra'], part), name
