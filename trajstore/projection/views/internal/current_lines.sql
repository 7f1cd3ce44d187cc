-- Lines, less the provisional ones that a longer or finished line has superseded.
-- Each scan of the slots may see a different commit, so a line and all its rivals are judged in the same scan.
FROM internal.lines WHERE NOT contested
UNION ALL
FROM internal.lines WHERE contested
QUALIFY rank() OVER (PARTITION BY source, generation, ordinal ORDER BY octet_length(tail) DESC NULLS FIRST) = 1
