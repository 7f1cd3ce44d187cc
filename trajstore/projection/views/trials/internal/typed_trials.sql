-- Every trial, with its columns `param:<name>` and `result:<name>` packed into the STRUCTs `params` and `results`.
-- A field's name must be a column's name first. Meanwhile all other columns are kept apart by a leading §.
-- A STRUCT cannot be empty, so without any field it has one named _.
WITH
    named_params AS (
        SELECT COLUMNS('^(\w+|result:.*)$') AS '§\0', COLUMNS('^param:(.*)') AS '\1'
        FROM (SELECT *, NULL::BOOLEAN AS "param:_", NULL::BOOLEAN AS "result:_" FROM internal.records)
        WHERE run_id IS NOT NULL
    ),
    named_results AS (
        SELECT
            COLUMNS('^§\w+$'),
            struct_pack(*COLUMNS(lambda c: c[1] <> '§' AND (c <> '_' OR len(list_filter(*, lambda d: d[1] <> '§')) = 1))) AS "§params",
            COLUMNS('^§result:(.*)') AS '\1'
        FROM named_params
    )
SELECT
    COLUMNS('^§(\w+)$') AS '\1',
    struct_pack(*COLUMNS(lambda c: c[1] <> '§' AND (c <> '_' OR len(list_filter(*, lambda d: d[1] <> '§')) = 1))) AS results
FROM named_results
