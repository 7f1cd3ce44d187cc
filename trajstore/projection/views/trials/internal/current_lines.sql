-- Lines, less the provisional ones that a longer or finished line has superseded.
-- Each scan of the slots may see a different commit, so a line and all its rivals are judged in the same scan.
-- Another tool's trial may be told again under its key. All tellings but the last are `retold`, the `trial` keeps the
-- id of the first, and one that the tool numbers is in the `study_attempt` in which its number came round again.
-- A line `concludes` its file if no line has followed it and all lines of its version have one action.
SELECT *, chain AS trial, false AS retold FROM internal.lines WHERE NOT contested
UNION ALL BY NAME
SELECT
    * EXCLUDE (key, numbered, first_told),
    if(numbered, dense_rank() OVER (PARTITION BY source, step ORDER BY first_told, key), NULL) AS study_attempt
FROM (
    SELECT
        *,
        if(key IS NULL, chain, first(chain) OVER (tellings ORDER BY generation, ordinal)) AS trial,
        min(generation) OVER tellings AS first_told,
        key IS NOT NULL
            AND row_number() OVER (tellings ORDER BY status = 'running', generation DESC, ordinal DESC) > 1 AS retold,
        (generation, ordinal) = max((generation, ordinal)) OVER (PARTITION BY source)
            AND min(action_digest) FILTER (reason IS NULL) OVER version = max(action_digest) OVER version AS concludes
    FROM (
        SELECT *, unnest(json_transform(facts, '{
            "key": "VARCHAR", "numbered": "BOOLEAN", "status": "VARCHAR", "final": "BOOLEAN",
            "elapsed_s": "DOUBLE", "ended_at": "BIGINT"
        }'))
        FROM internal.lines WHERE contested
        QUALIFY rank() OVER (PARTITION BY source, generation, ordinal ORDER BY octet_length(tail) DESC NULLS FIRST) = 1
    )
    WINDOW tellings AS (PARTITION BY source, key, if(numbered, NULL, ordinal)), version AS (PARTITION BY source, generation)
)
