-- The results of tools in a message: the message itself if a tool wrote it, or else its tool_result parts.
CREATE MACRO internal.results_in(message) AS CASE
    WHEN (message ->> 'role') IN ('tool', 'function', 'ipython')
        THEN [{'id': message ->> 'tool_call_id', 'content': message -> 'content'}]
    WHEN contains(message, '"tool_result"') THEN list_transform(
        list_filter(json_extract(message, '$.content[*]'), lambda part: (part ->> 'type') = 'tool_result'),
        lambda part: {'id': part ->> 'tool_use_id', 'content': part -> 'content'}
    )
    ELSE []
END
