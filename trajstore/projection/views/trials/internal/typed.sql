-- Returns a JSON value if it is of one of the `kinds`, and raises an error otherwise. This keeps a shape that was
-- computed for other trials from silently rounding or dropping a value.
CREATE MACRO internal.typed(run, value, kinds) AS
    CASE
        WHEN list_contains(kinds, internal.value_kind(value)) IS NOT FALSE THEN value
        ELSE error('a value in ' || run || ' does not fit its column; set the variable shape again, for the same runs')
    END
