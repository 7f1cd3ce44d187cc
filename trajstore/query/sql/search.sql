-- The turns that hold a phrase, each with the text around its first occurrence, and how many there are.
SELECT
    run, uid, position, role, excerpt, run_id, kind, retracted,
    count(*) OVER () AS turns,
    sum(retracted::INTEGER) OVER () AS retracted_turns
FROM (
    SELECT
        *,
        -- The second way is slower, and is for letters with two lower cases, such as the Greek sigma.
        coalesce(nullif(strpos(lower(text), lower($phrase)), 0) - 1, length(string_split_regex(text, $pattern)[1])) AS before,
        concat(
            if(before > $margin, '…', ''),
            text[greatest(before - $margin, 0) + 1 : before + length($phrase) + $margin],
            if(length(text) > before + length($phrase) + $margin, '…', '')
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
