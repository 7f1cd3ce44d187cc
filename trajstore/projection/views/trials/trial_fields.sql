-- The parameters, env_params, metrics and extra fields that the chosen runs have, each with a SQL `type` that fits all
-- its values without loss, and its `column_name` in flat_trials. If two columns would have the same name, the name is
-- prefixed with its part (action.step). Names that differ only by case are also numbered (action.LR#1, action.lr#2).
CREATE MACRO trial_fields(pattern) AS TABLE
WITH
    fields AS (
        SELECT part, name, regexp_replace(name, '[[:cntrl:]]', '?', 'g') AS label, list(kind) FILTER (kind IS NOT NULL) AS found
        FROM internal.field_kinds(pattern)
        GROUP BY part, name
    ),
    qualified AS (
        SELECT
            *,
            count(*) OVER (PARTITION BY lower(label)) > 1 OR lower(label) IN (
                '', 'run', 'attempt', 'position', 'step', 'status', 'cached', 'retracted', 'reward', 'elapsed_s',
                'identity', 'run_id', 'trial_id', 'run_key'
            ) AS shared,
            if(shared, part || '.' || label, label) AS title
        FROM fields
    )
SELECT
    part,
    name,
    CASE
        WHEN list_has_all(['small', 'large'], found) THEN 'BIGINT'
        WHEN list_has_all(['small', 'DOUBLE'], found) THEN 'DOUBLE'
        WHEN found IN (['BOOLEAN'], ['VARCHAR']) THEN found[1]
        ELSE 'JSON'
    END AS type,
    title || if(
        count(*) OVER (PARTITION BY lower(title)) > 1,
        '#' || row_number() OVER (PARTITION BY lower(title) ORDER BY part, name),
        ''
    ) AS column_name
FROM qualified
ORDER BY list_position(['action', 'env_params', 'metrics', 'extra'], part), name
