-- A name as an SQL identifier.
CREATE MACRO internal.quoted(name) AS '"' || replace(name, '"', '""') || '"'
