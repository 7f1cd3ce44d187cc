-- One row per turn of an agent's trajectory: each step's message, followed by each result that it got.
SELECT
    e.run, t.episode_id AS uid, t.run_id, e.retracted,
    row_number() OVER (PARTITION BY t.run_id, e.run, t.episode_id ORDER BY t.position, place) - 1 AS position,
    if(place > 0, 'tool', if(agent = 'agent', 'assistant', agent)) AS role,
    internal.content_text(if(place > 0, results[place] -> 'content', action -> 'message')) AS content,
    if(place > 0, NULL, t.info ->> 'reasoning_content') AS reasoning,
    if(place > 0, NULL, nullif(array_to_string(list_transform(
        json_extract(action, '$.tool_calls[*]'),
        lambda made: internal.call_text(made ->> 'function_name', made -> 'arguments')
    ), chr(10)), '')) AS calls,
    results[place] ->> 'source_call_id' AS tool_call_id
FROM (
    SELECT *, unnest(range(coalesce(len(results), 0) + 1)) AS place
    FROM (
        SELECT episode_id, run_id, position, agent, action, info, json_extract(observation, '$.results[*]') AS results
        FROM steps
        WHERE agent IN ('system', 'user', 'agent') AND (json_exists(action, 'message') OR json_exists(action, 'tool_calls'))
    )
) t
JOIN episodes e USING (episode_id)
