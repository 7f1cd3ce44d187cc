-- The latest annotation of each line. An annotation from an ingest that saw the row's step folder takes precedence over
-- one from an ingest that did not, such as a concurrent ingest or one in a merged store.
FROM internal.annotations
QUALIFY row_number() OVER (PARTITION BY source, chain ORDER BY has_folder DESC, time_ns DESC) = 1
