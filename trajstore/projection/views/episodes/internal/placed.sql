-- The episodes of a table, each with its position in its run.
CREATE MACRO internal.placed(episodes_table) AS TABLE
SELECT
    COLUMNS(lambda name: name <> 'position'),
    row_number() OVER (PARTITION BY run_id, is_summed ORDER BY started_at, number, episode) - 1 AS position
FROM query_table(episodes_table)
