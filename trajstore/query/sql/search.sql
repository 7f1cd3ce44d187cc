-- The turns that hold a phrase, each with the text around its first occurrence, and how many there are.
SELECT
    run, uid, position, role, excerpt, run_id, kind, retracted,
    count(*) OVER () AS turns,
    count(*) FILTER (retracted) OVER () AS retracted_turns
FROM (
    SELECT
        *,
        length(string_split_regex(text, $pattern)[1]) AS before,
        concat(
            if(before > $margin, '…', ''),
            text[greatest(before - $margin, 0) + 1 : before + $length + $margin],
            if(length(text) > before + $length + $margin, '…', '')
        ) AS excerpt
    FROM (
        SELECT *, nfc_normalize(concat_ws(chr(10), reasoning, nullif(content, ''), calls)) AS text
        FROM (
            SELECT * EXCLUDE (key), 'rollout' AS kind FROM internal.rollout_turns
            UNION ALL BY NAME
            SELECT *, 'episode' AS kind FROM internal.agent_turns
        )
        WHERE {chosen}
    )
    WHERE regexp_matches(text, $pattern)
)
ORDER BY retracted AND NOT $with_retracted, run, run_id, time_ns, uid, position
LIMIT $most
