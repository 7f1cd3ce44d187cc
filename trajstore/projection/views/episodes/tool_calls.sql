-- One row per tool call in an agent's trajectory.
SELECT
    episode_id,  -- The episode's id.
    run_id,  -- The id of its run.
    position,  -- The step's position in steps.
    step,  -- Its step_id.
    made ->> 'tool_call_id' AS tool_call_id,  -- The call's id.
    made ->> 'function_name' AS function_name,  -- The tool.
    made -> 'arguments' AS arguments,  -- The arguments of the call.
    list_filter(results, lambda found: (found ->> 'source_call_id') = (made ->> 'tool_call_id'))[1] -> 'content' AS result  -- The content that the tool returned.
FROM (
    SELECT
        episode_id, run_id, position, step,
        unnest(json_extract(action, '$.tool_calls[*]')) AS made,
        json_extract(observation, '$.results[*]') AS results
    FROM steps
)
