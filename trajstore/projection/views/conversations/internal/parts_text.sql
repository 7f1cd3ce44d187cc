-- A list of content parts as plain text, with a line for each part and a placeholder such as [image] for one that is no
-- text. Thoughts and tool calls are left to columns of their own.
CREATE MACRO internal.parts_text(parts) AS array_to_string(
    list_transform(
        list_transform(parts, lambda part: {
            'whole': part,
            'has': json_extract_string(part, ['$.type', '$.text', '$.refusal', '$.content'])
        }),
        lambda part: CASE
            WHEN json_type(part.whole) <> 'OBJECT' THEN part.whole ->> '$'
            WHEN coalesce(part.has[2], part.has[3]) IS NOT NULL THEN coalesce(part.has[2], part.has[3])
            WHEN part.has[1] IN ('text', 'thinking', 'redacted_thinking', 'tool_use') THEN NULL
            WHEN part.has[1] = 'tool_result' THEN if(
                json_type(part.whole, '$.content') = 'ARRAY',
                array_to_string(list_transform(
                    json_extract(part.whole, '$.content[*]'),
                    lambda piece: coalesce(piece ->> 'text', '[' || replace(piece ->> 'type', '_url', '') || ']', piece ->> '$')
                ), chr(10)),
                part.has[4]
            )
            ELSE '[' || left(regexp_replace(coalesce(part.has[1], json_keys(part.whole)[1], 'empty'), '^(input|output)_|_url$', '', 'g'), 40) || ']'
        END
    ),
    chr(10)
)
