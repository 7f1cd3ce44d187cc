-- A tool call as plain text, such as bash(cmd=ls -l), with the escapes of its arguments decoded.
CREATE MACRO internal.call_text(tool, arguments) AS concat(
    tool,
    '(',
    if(
        json_type(arguments) = 'OBJECT',
        array_to_string(list_transform(
            list_zip(json_keys(arguments), json_extract_string(arguments, '$.*')),
            lambda pair: concat(pair[1], '=', coalesce(pair[2], 'null'))
        ), ', '),
        arguments ->> '$'
    ),
    ')'
)
