-- The rollouts of some runs in the order of an export, each with the group that it is compared in and the reward that
-- counts for it. Sessions and groups are worked out before the chosen items are picked.
WITH items AS (
    SELECT
        run_id, run, uid, key, instance, reward, weight_version, state, batch, moved_ns, time_ns, completes, step, session,
        internal.is_retracted(run_id, 'rollout', key) AS retracted,
        json_extract_string(coalesce(readable, item), ['$.extra_info.steps', '$.step', '$.extra_info.epoch', '$.epoch']) AS said,
        -- Without a group, rollouts are compared with those in which the user opens with the same words.
        if(instance IS NULL, hash(internal.content_text(list_filter(
            json_extract(coalesce(readable, item), '$.messages[*]'), lambda message: (message ->> 'role') = 'user'
        )[1] -> 'content')), NULL) AS opening
    FROM internal.rollout_items
    WHERE {runs}
),
threads AS (
    SELECT
        *,
        bool_or(completes) OVER (PARTITION BY run_id) AS marks_ends,
        session IS NOT NULL AND (said[1] IS NOT NULL OR marks_ends) AS is_step,
        if(is_step, 'session ' || session, key) AS thread,
        if(said[1] IS NULL, step, TRY_CAST(said[2] AS BIGINT)) AS training_step
    FROM items
),
outcomes AS (
    SELECT
        *,
        struct_pack(
            reward := if(is_step AND marks_ends AND NOT completes, NULL, reward),
            cohort := to_json([
                instance, opening::VARCHAR, weight_version::VARCHAR, batch, moved_ns::VARCHAR, said[3], said[4],
                training_step::VARCHAR,
                -- The items of one id that are in no batch fill a group at a time, as they would in a buffer.
                if(state IN ('pending', 'recorded') AND NOT is_step AND instance IS NOT NULL, (
                    (row_number() OVER (PARTITION BY run_id, instance, state, training_step ORDER BY time_ns, key) - 1)
                    // coalesce({group_size}, if(state = 'pending', group_size, NULL))
                )::VARCHAR, NULL)
            ])::VARCHAR
        ) AS own
    FROM threads
    LEFT JOIN (SELECT run_id, arg_max(group_size, time_ns) AS group_size FROM internal.buffer_starts GROUP BY run_id) USING (run_id)
),
judged AS (
    SELECT
        run_id, run, uid, key, state, step, time_ns, thread, retracted, training_step,
        bool_or(retracted) OVER whole AS tainted,
        -- A step shares the outcome of the next step that completes its session, or else of the session's last step.
        coalesce(
            first_value(if(completes, own, NULL) IGNORE NULLS) OVER (whole ORDER BY time_ns, key ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING),
            first_value(own) OVER (whole ORDER BY completes DESC, step DESC, time_ns DESC, key)
        ) AS outcome
    FROM outcomes
    WINDOW whole AS (PARTITION BY run_id, instance, thread)
),
placed AS (
    SELECT
        *,
        min((training_step, time_ns, key)) OVER (PARTITION BY run_id, outcome.cohort) AS group_start,
        min((training_step, time_ns, key)) OVER (PARTITION BY run_id, outcome.cohort, thread) AS thread_start
    FROM judged
),
ordered AS (
    SELECT
        *,
        dense_rank() OVER (ORDER BY run, run_id, {unit}_start) AS unit,
        row_number() OVER (ORDER BY run, run_id, {unit}_start, thread_start, step, time_ns, key) AS place
    FROM placed
    WHERE {chosen}
)
SELECT
    unit, o.thread, o.run, o.uid, outcome.reward AS reward, o.state,
    CASE
        WHEN retracted THEN 'retracted'
        WHEN tainted THEN 'of a session with a retracted step'
        WHEN o.state = 'unreadable' THEN 'unreadable'
        WHEN o.state = 'untrainable' THEN 'marked as not trainable'
    END AS left_out,
    coalesce(i.readable, i.item) AS item
FROM ordered o JOIN internal.rollout_items i USING (run_id, key)
ORDER BY place
