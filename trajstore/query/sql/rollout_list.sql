-- A run's first rollouts, each with the start of its last answer.
WITH listed AS MATERIALIZED (
    SELECT run_id, key, uid, instance, step, weight_version, reward, state, time_ns,
        if(session IS NULL, step, NULL) AS training_step,
        internal.is_retracted(run_id, 'rollout', key) AS retracted
    FROM internal.rollout_items WHERE run_id = $run_id ORDER BY training_step, time_ns, uid, key LIMIT $most
)
SELECT
    uid, instance AS "group", step, weight_version, reward, if(retracted, 'retracted', state) AS state,
    len(chat) AS turns,
    left(internal.content_text(list_filter(chat, lambda message: (message ->> 'role') = 'assistant')[-1] -> 'content'), 200) AS answer
FROM (
    SELECT l.*, json_extract(coalesce(i.readable, i.item), '$.messages[*]') AS chat
    FROM listed l JOIN internal.rollout_items i USING (run_id, key)
)
ORDER BY training_step, time_ns, uid, key
