-- The kind of a JSON value. A `small` integer fits a double exactly, and a `large` one fits a BIGINT.
CREATE MACRO internal.value_kind(value) AS
    CASE
        WHEN value IS NULL THEN NULL
        WHEN starts_with(value, '"') THEN 'VARCHAR'
        WHEN value::VARCHAR IN ('true', 'false') THEN 'BOOLEAN'
        WHEN starts_with(value, '[') OR starts_with(value, '{') THEN 'JSON'
        WHEN contains(value, '.') OR NOT regexp_full_match(value, '-?\d+') THEN 'DOUBLE'
        WHEN strlen(value) <= 15 THEN 'small'
        WHEN TRY_CAST(value::VARCHAR AS BIGINT) IS NULL THEN 'JSON'
        ELSE 'large'
    END
