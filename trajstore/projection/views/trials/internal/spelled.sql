-- An SQL expression for a text, whatever characters it has.
CREATE MACRO internal.spelled(text) AS 'decode(unhex(''' || hex(text::VARCHAR) || '''))'
