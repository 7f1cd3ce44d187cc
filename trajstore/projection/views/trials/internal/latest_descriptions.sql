FROM internal.descriptions QUALIFY row_number() OVER (PARTITION BY source, generation, root ORDER BY time_ns DESC) = 1
