-- Each run's tags and note. What a user said last holds, also over what the run's files say.
-- The table `heirs` has the ids whose tags pass to another run.
CREATE MACRO internal.run_tags(heirs) AS TABLE
SELECT
    run_id,
    to_json(map_from_entries(list((key, value) ORDER BY key) FILTER (key IS NOT NULL AND value IS NOT NULL))) AS tags,
    any_value(value ->> '$') FILTER (key IS NULL) AS note,
    any_value(value ->> '$') FILTER (key = 'experiment' AND is_users) AS moved_to
FROM (
    FROM (
        SELECT coalesce(heir, run_id) AS run_id, key, value, time_ns, true AS is_users
        FROM internal.taggings LEFT JOIN query_table(heirs) USING (run_id)
        UNION ALL
        SELECT run_id, unnest(map_entries(tags::MAP(VARCHAR, JSON)), recursive := true), 0, false FROM internal.run_configs
    )
    QUALIFY row_number() OVER (PARTITION BY run_id, key ORDER BY is_users DESC, time_ns DESC, value::VARCHAR) = 1
)
GROUP BY run_id
