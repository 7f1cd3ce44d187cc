-- A raw reward scaled and clipped by one rule of a roles table. NaN stays NaN. The SQL equivalent of Roles.credit.
CREATE MACRO internal.credit(raw, scale, low, high) AS
    CASE
        WHEN isnan(raw * scale) THEN raw * scale
        WHEN raw * scale < low THEN low
        WHEN raw * scale > high THEN high
        ELSE raw * scale
    END
