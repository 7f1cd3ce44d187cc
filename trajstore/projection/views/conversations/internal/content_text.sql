-- The JSON of a message's content as plain text, which is never NULL.
CREATE MACRO internal.content_text(content) AS coalesce(
    CASE
        WHEN starts_with(content, '[') THEN internal.parts_text(json_extract(content, '$[*]'))
        WHEN starts_with(content, '{') AND (content ->> 'type') IS NOT NULL THEN internal.parts_text([content])
        ELSE content ->> '$'
    END,
    ''
)
