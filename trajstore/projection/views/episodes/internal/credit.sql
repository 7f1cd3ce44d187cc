-- A raw reward under one rule of a roles table. The SQL twin of Roles.credit: NaN stays NaN.
CREATE MACRO internal.credit(raw, scale, low, high) AS
    CASE
        WHEN isnan(raw * scale) THEN raw * scale
        WHEN raw * scale < low THEN low
        WHEN raw * scale > high THEN high
        ELSE raw * scale
    END
