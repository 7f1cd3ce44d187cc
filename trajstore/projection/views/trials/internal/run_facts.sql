-- The facts and tags of each run. Rollouts and ingested files have other ids than what is logged or saved under their
-- run's name. So an id that has only files gives way to any run of its name, and one with values to the one that has
-- rollouts, unless it is retracted. See internal.heirs.
WITH
    own AS MATERIALIZED (
        SELECT
            *,
            NOT retracted AND CASE has_only
                WHEN 'files' THEN count(*) OVER namesakes > 1
                WHEN 'values' THEN count(*) FILTER (kind = 'rollouts') OVER namesakes = 1
                    OR bool_or(kind = 'rollouts' AND source IS NULL) OVER namesakes
                ELSE false
            END AS gives_way
        FROM internal.own_run_facts
        WINDOW namesakes AS (PARTITION BY run)
    ),
    kept AS (SELECT * EXCLUDE (has_only, gives_way) FROM own WHERE NOT gives_way),
    yielded AS (SELECT run_id, heir FROM own JOIN internal.heirs_by_name('kept') USING (run) WHERE gives_way)
SELECT kept.*, coalesce(t.tags, '{}'::JSON) AS tags, t.note, t.moved_to
FROM kept
LEFT JOIN internal.run_tags('yielded') t USING (run_id)
