-- The runs that are withdrawn as a whole, and not only from the cache.
SELECT run_id FROM internal.retracted WHERE trial IS NULL AND NOT cache_only
