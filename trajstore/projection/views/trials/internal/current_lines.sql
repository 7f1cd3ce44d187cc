-- All lines, except the provisional ones that a longer or finished line has replaced.
-- Each scan of the slots may see another version, so all candidates for one line are compared in the same scan.
-- Another tool may write a trial again under the same key. All its records but the last are `superseded`, and `trial`
-- keeps the id of the first. If the tool reuses a trial number for another key, that starts a new `study_attempt`.
-- A table's row is the same trial if its text is in the same place again. It may also have `moved`, as in an export
-- with the newest run on top, unless some version has that text twice, counting the lines shared with earlier versions.
-- A line `concludes` its file if no line has followed it and all lines of its version have one action.
SELECT *, chain AS trial, false AS superseded FROM internal.lines WHERE NOT contested
UNION ALL BY NAME
SELECT
    * EXCLUDE (key, numbered, first_generation, is_alone, moved),
    if(numbered, dense_rank() OVER (PARTITION BY source, step ORDER BY first_generation, key), NULL) AS study_attempt
FROM (
    SELECT
        *,
        if(key IS NULL, chain, first(chain) OVER (same_trial ORDER BY generation, ordinal)) AS trial,
        min(generation) OVER same_trial AS first_generation,
        key IS NOT NULL
            AND row_number() OVER (same_trial ORDER BY status = 'running', generation DESC, ordinal DESC) > 1 AS superseded,
        (generation, ordinal) = max((generation, ordinal)) FILTER (reason IS NULL) OVER (PARTITION BY source) AS is_last,
        (generation, ordinal) = max((generation, ordinal)) OVER (PARTITION BY source)
            AND min(action_digest) FILTER (reason IS NULL) OVER version = max(action_digest) OVER version AS concludes
    FROM (
        SELECT *, bool_and(is_alone) OVER (PARTITION BY source, key) AS moved
        FROM (
            SELECT
                *,
                coalesce(
                    lag(generation) OVER same_text < generation
                        AND lag(ordinal) OVER same_text >= min(ordinal) OVER (PARTITION BY source, generation),
                    true
                ) AS is_alone
            FROM (
                SELECT *, unnest(json_transform(facts, '{
                    "key": "VARCHAR", "numbered": "BOOLEAN", "status": "VARCHAR", "final": "BOOLEAN",
                    "elapsed_s": "DOUBLE", "ended_at": "BIGINT", "error": "VARCHAR"
                }'))
                FROM internal.lines WHERE contested
                QUALIFY rank() OVER (PARTITION BY source, generation, ordinal ORDER BY octet_length(tail) DESC NULLS FIRST) = 1
            )
            WINDOW same_text AS (PARTITION BY source, key ORDER BY generation, ordinal)
        )
    )
    WINDOW same_trial AS (PARTITION BY source, key, if(numbered OR moved, NULL, ordinal)), version AS (PARTITION BY source, generation)
)
