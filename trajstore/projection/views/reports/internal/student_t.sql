-- The 97.5% quantile of Student's t: from a table up to 10 degrees of freedom, then by Fisher's expansion.
CREATE MACRO internal.student_t(freedom) AS
    CASE
        WHEN freedom < 1 THEN NULL
        WHEN freedom <= 10
            THEN [12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157, 2.228139][freedom]::DOUBLE
        ELSE 1.959964 + 2.372272 / freedom + 2.822499 / pow(freedom, 2) + 2.555850 / pow(freedom, 3) + 1.589534 / pow(freedom, 4)
    END
