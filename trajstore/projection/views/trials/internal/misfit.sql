-- Raises an error unless a kind of value fits a column's type. This keeps a shape that was computed for other trials
-- from silently rounding or dropping a value.
CREATE MACRO internal.misfit(name, kind, type) AS
    CASE
        WHEN type IS NULL THEN error('the field ' || name || ' has no column; set the variable shape again, for the same runs')
        WHEN kind IS NULL OR type IN ('JSON', kind) OR (kind = 'small' AND type IN ('BIGINT', 'DOUBLE')) THEN false
        WHEN kind = 'large' AND type = 'BIGINT' THEN false
        ELSE error('a value of ' || name || ' does not fit its column; set the variable shape again, for the same runs')
    END
