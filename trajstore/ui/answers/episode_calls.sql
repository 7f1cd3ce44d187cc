-- A stretch of an episode's calls. `message` is NULL unless the call is a step of an agent's trajectory.
SELECT
    episode, position, step, agent, reward, raw_reward, terminated, truncated, rejection, batch, action, observation, info,
    if(speaks, internal.content_text(action -> 'message'), NULL) AS message,
    if(speaks, info ->> 'reasoning_content', NULL) AS reasoning,
    list_transform(if(speaks, json_extract(action, '$.tool_calls[*]'), NULL), lambda made: {
        'tool_call_id': made ->> 'tool_call_id', 'function_name': made ->> 'function_name', 'arguments': made -> 'arguments'
    }) AS calls,
    list_transform(if(speaks, json_extract(observation, '$.results[*]'), NULL), lambda found: {
        'tool_call_id': found ->> 'source_call_id', 'content': internal.content_text(found -> 'content')
    }) AS results
FROM (
    SELECT *, agent IN ('system', 'user', 'agent') AND (json_exists(action, 'message') OR json_exists(action, 'tool_calls')) AS speaks
    FROM internal.all_steps
    WHERE episode = $episode AND position >= $first AND position < $end
)
ORDER BY position
