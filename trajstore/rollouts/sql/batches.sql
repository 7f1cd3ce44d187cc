SELECT
    batch,
    make_timestamp(min(time_ns) // 1000) AS left_at,
    any_value(state) AS state,
    string_agg(DISTINCT reason, ', ' ORDER BY reason) AS reason,
    count(*) AS "groups",
    sum(len(string_split(keys, ',')))::BIGINT AS items,
    run_id
FROM internal.moved_groups
WHERE list_contains($run_ids, run_id)
GROUP BY run_id, batch
ORDER BY min(time_ns)
