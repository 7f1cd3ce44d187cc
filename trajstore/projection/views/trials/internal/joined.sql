-- Concatenates the members of two JSON objects. Unlike json_merge_patch, this keeps nulls and every digit of a number.
CREATE MACRO internal.joined(first, second) AS
    CASE
        WHEN coalesce(second::VARCHAR, '{}') = '{}' THEN first
        WHEN first::VARCHAR = '{}' THEN second
        ELSE ((first::VARCHAR)[:-2] || ',' || (second::VARCHAR)[2:])::JSON
    END
