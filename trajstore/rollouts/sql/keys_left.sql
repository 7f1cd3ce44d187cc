SELECT unnest(string_split(keys, ',')) AS key FROM internal.moved_groups WHERE run_id = $run_id AND state <> 'requeued' ORDER BY key
