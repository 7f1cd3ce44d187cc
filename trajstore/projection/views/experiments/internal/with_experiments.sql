-- All runs, each with the name of its experiment. No two experiments have one name: those with the same label get as
-- many folders of their places as tell them apart, and otherwise a short hash.
-- A run that says nothing of its setting goes with the others of its member, or with the pool's only setting.
CREATE MACRO internal.with_experiments(runs) AS TABLE
WITH
    keyed AS MATERIALIZED (
        SELECT
            *,
            md5(concat_ws(
                chr(10),
                pool,
                CASE WHEN min(setting) OVER whole <> max(setting) OVER whole THEN coalesce(setting, min(setting) OVER own) END
            )) AS pooled
        FROM query_table(runs)
        WINDOW whole AS (PARTITION BY pool), own AS (PARTITION BY pool, member)
    ),
    clashing AS (
        SELECT pooled, min(label) AS shared, string_split(min(place), '/') AS parts
        FROM keyed
        GROUP BY pooled
        QUALIFY count(*) OVER (PARTITION BY shared) > 1
    ),
    longer AS (
        SELECT pooled, arg_min(name, depth) AS name
        FROM (
            SELECT pooled, depth, array_to_string(parts[-depth - len(string_split(shared, '/')):], '/') AS name
            FROM (SELECT *, unnest(range(1, 40)) AS depth FROM clashing)
            QUALIFY count(*) OVER (PARTITION BY depth, name) = 1
        )
        GROUP BY pooled
    ),
    named AS (SELECT keyed.*, coalesce(name, label) AS name FROM keyed LEFT JOIN longer USING (pooled))
SELECT
    * EXCLUDE (pooled, name),
    coalesce(
        moved_to,
        if(min(pooled) OVER namesakes = max(pooled) OVER namesakes, name, name || '#' || left(pooled, 6))
    ) AS experiment
FROM named
WINDOW namesakes AS (PARTITION BY name)
