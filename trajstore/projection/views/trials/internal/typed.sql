-- A JSON value, which must be of one of the kinds: a shape made for other trials must never round or drop a value.
CREATE MACRO internal.typed(run, value, kinds) AS
    CASE
        WHEN list_contains(kinds, internal.value_kind(value)) IS NOT FALSE THEN value
        ELSE error('a value in ' || run || ' does not fit its column; set the variable shape again, for the same runs')
    END
