-- The trials that a cache returns, each an independent measurement.
FROM internal.servable WHERE status = 'ok'
