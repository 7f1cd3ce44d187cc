-- A JSON value as a number, or NULL if it is none. NaN and the infinities are stored as text.
CREATE MACRO internal.curve_value(value) AS
    CASE
        WHEN value::VARCHAR IN ('"NaN"', '"Infinity"', '"-Infinity"') THEN (value ->> '$')::DOUBLE
        ELSE TRY_CAST(value::VARCHAR AS DOUBLE)
    END
