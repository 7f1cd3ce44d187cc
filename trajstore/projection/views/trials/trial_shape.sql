-- The columns that flat_trials gives for the chosen runs, to be kept with SET VARIABLE shape = trial_shape(...).
CREATE MACRO trial_shape(pattern) AS (
    -- The shape is the text of a query over `parts`. Names are spelled in hex, since they may hold any character.
    SELECT concat(
        'SELECT run, attempt, position, step, status, cached, retracted, reward, elapsed_s, ',
        string_agg(
            CASE type
                WHEN 'JSON' THEN cell
                WHEN 'VARCHAR' THEN format('json_extract_string(internal.typed(parts.run, {}, [''VARCHAR'']), ''$'')', cell)
                WHEN 'BOOLEAN' THEN format('internal.typed(parts.run, {}, [''BOOLEAN''])::VARCHAR::BOOLEAN', cell)
                WHEN 'BIGINT' THEN format('internal.typed(parts.run, {}, [''small'', ''large''])::VARCHAR::BIGINT', cell)
                WHEN 'DOUBLE' THEN format('internal.typed(parts.run, {}, [''small'', ''DOUBLE''])::VARCHAR::DOUBLE', cell)
            END || ' AS "' || replace(column_name, '"', '""') || '", ',
            '' ORDER BY list_position(['action', 'env_params', 'metrics', 'extra'], part), name
        ),
        'identity, run_id, trial_id FROM parts WHERE if(',
        'list_has_all([', string_agg(key) FILTER (part = 'action'), ']::VARCHAR[], map_keys(action)) IS FALSE OR ',
        'list_has_all([', string_agg(key) FILTER (part = 'env_params'), ']::VARCHAR[], map_keys(env_params)) IS FALSE OR ',
        'list_has_all([', string_agg(key) FILTER (part = 'metrics'), ']::VARCHAR[], map_keys(metrics)) IS FALSE OR ',
        'list_has_all([', string_agg(key) FILTER (part = 'extra'), ']::VARCHAR[], map_keys(extra)) IS FALSE, ',
        'error(''a field in '' || parts.run || '' has no column; set the variable shape again, for the same runs''), true)'
    )
    FROM (
        SELECT *, format('decode(unhex(''{}''))', hex(name)) AS key, format('parts.{}[{}]', part, key) AS cell
        FROM trial_fields(pattern)
    )
)
