-- One row per message of a rollout. `key` tells apart the uids 1 and "1".
SELECT
    run, uid, position, run_id, key, time_ns, retracted,
    fields[1] ->> '$' AS role,
    internal.content_text(if(starts_with(message, '{'), coalesce(fields[2], fields[3]), message)) AS content,
    coalesce(
        fields[4] ->> '$',
        fields[5] ->> '$',
        fields[6] ->> '$',
        if(starts_with(fields[2], '['), nullif(array_to_string(json_extract_string(fields[2], '$[*].thinking'), chr(10)), ''), NULL)
    ) AS reasoning,
    nullif(array_to_string(
        list_transform(internal.calls_in(message), lambda made: internal.call_text(made.tool, made.arguments)), chr(10)
    ), '') AS calls,
    fields[7] ->> '$' AS tool_call_id
FROM (
    SELECT
        *,
        list_transform(
            json_extract(message, ['role', 'content', 'refusal', 'reasoning_content', 'reasoning', 'thinking', 'tool_call_id']),
            lambda field: if(field::VARCHAR = 'null', NULL, field)
        ) AS fields
    FROM (SELECT * EXCLUDE (chat), unnest(chat) AS message, unnest(range(len(chat))) AS position FROM internal.chats)
)
