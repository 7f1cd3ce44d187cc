-- The retractions of single episodes and rollouts that are now in effect.
SELECT run_id, kind, key, arg_max(reason, time_ns) AS reason
FROM internal.item_withdrawals
GROUP BY run_id, kind, key
HAVING NOT arg_max(undo, (time_ns, NOT undo))
