-- A name or a path without parts such as /seed3, -seed-3 or _seed=3.
CREATE MACRO internal.unseeded(name) AS regexp_replace(
    regexp_replace(name, '(?i)(^|/)seed[-_= ]?\d+([-_., ]|/|$)', '\1', 'g'),
    '(?i)[-_/., ]seed[-_= ]?\d+|/$', '', 'g'
)
