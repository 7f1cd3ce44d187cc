-- The incoming lines that are not stored yet. A provisional line is a last line that had no newline yet; its
-- text is in `tail`. A line is marked as contested if it has facts or if a provisional line has its ordinal.
-- A provisional line is dropped if its finished form is already stored. That stored row may not be marked as contested,
-- in which case the views would not let it supersede the provisional line.
WITH
    offered AS MATERIALIZED (SELECT DISTINCT ON (source, chain, tail) * FROM incoming ORDER BY reading DESC),
    stored AS MATERIALIZED (
        SELECT source, generation, ordinal, chain, tail
        FROM {lines}
        WHERE source IN {sources} AND ordinal BETWEEN {first} AND {last}
    ),
    provisional AS (
        SELECT source, generation, ordinal FROM stored WHERE tail IS NOT NULL
        UNION
        SELECT source, generation, ordinal FROM offered WHERE tail IS NOT NULL
    )
SELECT o.* REPLACE (p.source IS NOT NULL OR o.facts IS NOT NULL AS contested)
FROM offered o
ANTI JOIN stored s ON o.source = s.source AND o.chain = s.chain AND o.tail IS NOT DISTINCT FROM s.tail
ANTI JOIN (FROM stored WHERE tail IS NULL) f
    ON o.source = f.source AND o.generation = f.generation AND o.ordinal = f.ordinal AND o.tail IS NOT NULL
LEFT JOIN provisional p ON o.source = p.source AND o.generation = p.generation AND o.ordinal = p.ordinal
ORDER BY o.source, o.ordinal
