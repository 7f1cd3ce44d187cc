-- Whether the JSON value `found` meets a condition against the text `wanted`. They are compared as numbers if both are
-- numbers, and otherwise as text. A missing value or NaN fails the condition.
CREATE MACRO internal.holds(found, operator, wanted) AS
    coalesce(
        list_contains(
            CASE operator
                WHEN '<' THEN [-1] WHEN '<=' THEN [-1, 0] WHEN '>' THEN [1] WHEN '>=' THEN [0, 1] WHEN '!=' THEN [-1, 1]
                WHEN '=' THEN [0] WHEN '==' THEN [0]
                ELSE error('a condition must look like ''name <= value''')
            END,
            CASE
                WHEN json_type(found) IN ('BIGINT', 'UBIGINT') AND regexp_full_match(wanted, '-?\d{1,30}')
                    THEN sign(found::VARCHAR::HUGEINT - wanted::HUGEINT)
                WHEN json_type(found) IN ('BIGINT', 'UBIGINT', 'DOUBLE') AND TRY_CAST(wanted AS DOUBLE) IS NOT NULL
                    THEN if(isnan(found::DOUBLE), NULL, (found::DOUBLE > wanted::DOUBLE)::INT - (found::DOUBLE < wanted::DOUBLE)::INT)
                WHEN json_type(found) = 'BOOLEAN' THEN (found::VARCHAR <> lower(wanted))::INT
                WHEN json_type(found) = 'NULL' THEN if(operator IN ('=', '==', '!='), (lower(wanted) NOT IN ('null', 'none'))::INT, NULL)
                ELSE ((found ->> '$') > wanted)::INT - ((found ->> '$') < wanted)::INT
            END
        ),
        false
    )
