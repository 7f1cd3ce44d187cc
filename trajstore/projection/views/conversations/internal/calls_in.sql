-- The tool calls of a message, in the layout of OpenAI, of its older function_call or of Anthropic. Arguments that are
-- JSON within a string are parsed.
CREATE MACRO internal.calls_in(message) AS if(
    contains(message, '"tool_calls"') OR contains(message, '"function_call"') OR contains(message, '"tool_use"'),
    list_transform(
        list_transform(
            list_filter(
                list_concat(
                    json_extract(message, '$.tool_calls[*]'),
                    [message -> 'function_call'],
                    list_filter(json_extract(message, '$.content[*]'), lambda part: (part ->> 'type') = 'tool_use')
                ),
                lambda made: json_type(made) = 'OBJECT'
            ),
            lambda made: {
                'id': made ->> 'id',
                'tool': coalesce(made ->> '$.function.name', made ->> 'name'),
                'given': coalesce(made -> '$.function.arguments', made -> 'arguments', made -> 'input')
            }
        ),
        lambda made: {
            'id': made.id,
            'tool': made.tool,
            'arguments': if(json_valid(made.given ->> '$'), json(made.given ->> '$'), made.given)
        }
    ),
    []
)
