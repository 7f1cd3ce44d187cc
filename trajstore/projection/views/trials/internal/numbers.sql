-- The members of a JSON list or object as doubles.
CREATE MACRO internal.numbers(value) AS
    CASE WHEN starts_with(value, '{') THEN TRY_CAST(json_extract(value, '$.*') AS DOUBLE[]) ELSE TRY_CAST(value AS DOUBLE[]) END
