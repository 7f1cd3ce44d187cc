-- What shared code knows about a file's format, and the encoding that the user named for it.

ALTER TABLE reads ADD COLUMN traits VARCHAR;

ALTER TABLE configurations ADD COLUMN encoding VARCHAR;
