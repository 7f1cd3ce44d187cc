-- Insert the incoming lines that are not stored yet, and mark those that meet a provisional line.
-- A provisional line whose finished form is already stored is dropped here, because that form is not marked.
INSERT INTO lines
WITH
    offered AS MATERIALIZED (SELECT DISTINCT ON (source, chain, tail) * FROM incoming),
    stored AS MATERIALIZED (
        SELECT source, generation, ordinal, chain, tail
        FROM {lines}
        WHERE source IN ({sources}) AND ordinal BETWEEN {first} AND {last}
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
