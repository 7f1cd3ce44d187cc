-- Every word on a run and on its items. Undone retractions count too, in case an older event is merged in later.
SELECT kind, key, time_ns, undo, false AS cache_only FROM internal.item_withdrawals WHERE run_id = $run_id
UNION ALL
SELECT NULL, NULL, time_ns, undo, cache_only FROM internal.withdrawals WHERE run_id = $run_id AND trial IS NULL
