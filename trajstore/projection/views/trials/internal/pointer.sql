-- The JSON pointer to a top-level key, whatever characters it has.
CREATE MACRO internal.pointer(name) AS '/' || replace(replace(name, '~', '~0'), '/', '~1')
