-- Each kind of value that each field has in the trials of the chosen runs.
-- One object stands for all that have its structure, except that a structure does not tell how large an integer is.
CREATE MACRO internal.field_kinds(pattern) AS TABLE
SELECT DISTINCT part, entry.key AS name, internal.value_kind(entry.value) AS kind
FROM (
    SELECT part, unnest(map_entries(any_value(content)::MAP(VARCHAR, JSON))) AS entry
    FROM (
        SELECT
            unnest(['action', 'env_params', 'metrics', 'extra']) AS part,
            unnest([action, env_params, metrics, extra]) AS content
        FROM internal.trial_parts(pattern)
    )
    WHERE content IS NOT NULL
    GROUP BY part, CASE WHEN regexp_matches(content::VARCHAR, ':(-\d{15}|\d{16})') THEN content ELSE json_structure(content) END
)
