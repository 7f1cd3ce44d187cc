-- One part of a trial as a struct of the shape's types. A struct cannot be empty, so it also has a filler field.
CREATE MACRO internal.typed(content, shape, part) AS
    json_transform(
        content,
        json_merge_patch(
            json_object('(filler) ' || part, 'BOOLEAN'),
            coalesce(json_extract(shape::VARCHAR, '/' || part), '{}')
        )::VARCHAR
    )
