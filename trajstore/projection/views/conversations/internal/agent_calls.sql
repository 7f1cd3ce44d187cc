-- One row per tool call in an agent's trajectory.
SELECT
    episode_id, s.run_id, e.run, episode_id AS uid, coalesce(e.retracted, false) AS retracted, s.position, step,
    made ->> 'tool_call_id' AS tool_call_id,
    made ->> 'function_name' AS function_name,
    made -> 'arguments' AS arguments,
    list_filter(results, lambda found: (found ->> 'source_call_id') = (made ->> 'tool_call_id'))[1] -> 'content' AS result
FROM (
    SELECT
        episode_id, run_id, position, step,
        unnest(json_extract(action, '$.tool_calls[*]')) AS made,
        json_extract(observation, '$.results[*]') AS results
    FROM steps
) s
LEFT JOIN episodes e USING (episode_id)
