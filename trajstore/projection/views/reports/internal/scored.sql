-- The trials of internal.valued with a `badness`, which is lowest for the best.
CREATE MACRO internal.scored(pattern, metric, goal, conditions) AS TABLE
WITH chosen AS MATERIALIZED (FROM internal.subjects(pattern))
SELECT *, if(lower_is_better, value, -value) AS badness
FROM internal.valued(pattern, metric, conditions)
JOIN (
    SELECT
        subject,
        CASE
            WHEN coalesce(goal, direction) IN ('maximize', 'minimize') THEN coalesce(goal, direction) = 'minimize'
            WHEN goal IS NOT NULL THEN error('goal must be maximize or minimize')
            ELSE error('the runs of an experiment disagree on which way ' || metric || ' is better; give a goal, and see the macro directions')
        END AS lower_is_better
    FROM internal.goals('chosen', metric)
) USING (subject)
