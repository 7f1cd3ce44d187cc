    -- This packs the columns `param:<name>` and `result:<name>` of `chosen` into STRUCTs. A field's name must be a
    -- column's name first, so meanwhile a leading § keeps all other columns apart.
    named_params AS (SELECT COLUMNS('^(\w+|result:.*)$') AS '§\0', COLUMNS('^param:(.*)') AS '\1' FROM chosen),
    named_results AS (
        SELECT
            COLUMNS('^§\w+$'),
            struct_pack(*COLUMNS('^[^§]')) AS "§params",  -- The action and env_params as typed fields, such as params.tp.
            COLUMNS('^§result:(.*)') AS '\1'
        FROM named_params
    )
SELECT
    COLUMNS('^§(.*)') AS '\1',
    struct_pack(*COLUMNS('^[^§]')) AS results  -- The metrics as typed fields, such as results.latency.
FROM named_results
