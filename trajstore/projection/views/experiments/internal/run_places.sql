-- Where each run stands among the others. Runs with the same `pool` and `setting` are one experiment, called `label`.
-- `place` is a path that ends in the label, and tells apart experiments that would have the same one. The runs of one
-- `member`, such as the workers and logs of one training, together count as one seed.
CREATE MACRO internal.run_places(runs) AS TABLE
SELECT
    * EXCLUDE (is_recorded, declared, given, bare, folder),
    CASE
        WHEN is_recorded THEN coalesce(nullif(bare, ''), 'seeds')
        WHEN contains(traits, 'one-trial') AND contains(given, '//') THEN regexp_extract(given, '//(.+)', 1)
        WHEN given IS NULL AND bare <> '' THEN bare
        ELSE coalesce(nullif(regexp_extract(folder, '[^/]*$'), ''), run)
    END AS label,
    CASE
        WHEN is_recorded THEN label
        WHEN ends_with(folder, '/' || label) THEN replace(folder, '//', '/')
        ELSE folder || '/' || label
    END AS place,
    CASE
        WHEN is_recorded THEN 'name ' || label
        WHEN given IS NOT NULL THEN 'folder ' || folder
        WHEN bare <> run OR internal.unseeded(source) <> source THEN 'file ' || internal.unseeded(source) || ' ' || bare
        ELSE run_id
    END AS pool,
    if(given IS NULL OR contains(traits, 'one-trial'), run_id, given) AS member,
    declared AS setting
FROM (
    SELECT
        *,
        internal.unseeded(run) AS bare,
        if(
            contains(traits, 'one-trial') AND given IS NOT NULL,
            given,
            internal.unseeded(coalesce(given, regexp_replace(source, '/[^/]*$', '')))
        ) AS folder
    FROM query_table(runs)
)
