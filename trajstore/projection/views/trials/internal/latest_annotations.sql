-- An ingest that saw the row's step folder outranks one, racing or merged, that did not.
FROM internal.annotations
QUALIFY row_number() OVER (PARTITION BY source, chain ORDER BY has_folder DESC, time_ns DESC) = 1
