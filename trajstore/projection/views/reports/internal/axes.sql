-- The objectives of each subject's Pareto front: their `names`, the `signs` that make lower better, and whether each
-- direction is `assumed`.
CREATE MACRO internal.axes(pattern, goals) AS TABLE
WITH
    chosen AS MATERIALIZED (FROM internal.subjects(pattern)),
    asked AS (
        SELECT subject, objectives, run_direction, unnest(texts) AS text, unnest(range(len(texts))) AS axis
        FROM (
            SELECT
                *,
                coalesce(
                    goals::VARCHAR[],
                    if(json_array_length(objectives) > 1, objectives ->> '$[*].name', ['reward'])
                ) AS texts
            FROM internal.voters('chosen')
            WHERE votes
        )
    ),
    said AS (
        SELECT
            subject, axis,
            regexp_replace(text, ':(min|max)$', '') AS name,
            if(name = text, internal.goal(name, objectives, run_direction), {direction: right(text, 3) || 'imize', assumed: false}) AS own
        FROM asked
    ),
    heard AS (FROM said QUALIFY name = 'reward' OR NOT own.assumed OR bool_and(own.assumed) OVER (PARTITION BY subject, axis))
SELECT subject, list(name ORDER BY axis) AS names, list(sign ORDER BY axis) AS signs, list(assumed ORDER BY axis) AS assumed
FROM (
    SELECT
        subject, axis, min(name) AS name, bool_and(own.assumed) AS assumed,
        CASE
            WHEN count(DISTINCT (heard.name, own.direction)) > 1
                THEN error('the runs of an experiment disagree on the objective ' || min(heard.name) || '; give each goal as NAME:min or NAME:max')
            WHEN min(own.direction) = 'minimize' THEN 1
            ELSE -1
        END AS sign
    FROM heard
    GROUP BY subject, axis
)
GROUP BY subject
