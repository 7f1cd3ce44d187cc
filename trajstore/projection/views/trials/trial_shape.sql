-- The columns that flat_trials gives for the chosen runs, to be kept with SET VARIABLE shape = trial_shape(...).
CREATE MACRO trial_shape(pattern) AS (
    -- The shape is the text of a query over `parts` and `kinds`. It parses each part once, so it is linear in the fields.
    -- Texts are spelled in hex, since a name may hold any character.
    SELECT concat(
        'SELECT run, attempt, position, step, status, cached, retracted, reward, elapsed_s, ',
        string_agg(cell || ' AS ' || internal.quoted(column_name) || ', ', '' ORDER BY place, name),
        'identity, run_id, trial_id FROM (SELECT *',
        string_agg(format(', json_transform({}, {}) AS typed_{}', part, internal.spelled(structure), part), '')
            FILTER (is_plain AND structure IS NOT NULL),
        ' FROM parts) WHERE NOT EXISTS (FROM kinds k LEFT JOIN (SELECT unnest(json_transform(',
        internal.spelled(coalesce(to_json(list({'part': part, 'name': name, 'type': type})), '[]')),
        ', ''[{"part": "VARCHAR", "name": "VARCHAR", "type": "VARCHAR"}]''), recursive := true)) c USING (part, name) ',
        'WHERE internal.misfit(k.name, k.kind, c.type))'
    )
    FROM (
        SELECT
            *,
            list_position(['action', 'env_params', 'metrics', 'extra'], part) AS place,
            -- Other names cannot be those of a STRUCT's fields.
            name <> '' AND column_name IN (name, part || '.' || name) AS is_plain,
            format('nullif(json_extract({}, {})::VARCHAR, ''null'')', part, internal.spelled(internal.pointer(name))) AS text,
            CASE
                WHEN is_plain THEN 'typed_' || part || '.' || internal.quoted(name)
                WHEN type = 'VARCHAR' THEN 'json_extract_string(' || text || ', ''$'')'
                ELSE text || '::' || type
            END AS cell,
            CASE WHEN row_number() OVER (PARTITION BY part, is_plain) = 1 THEN
                to_json(map_from_entries(list((name, type)) OVER (PARTITION BY part, is_plain)))
            END AS structure
        FROM trial_fields(pattern)
    )
)
