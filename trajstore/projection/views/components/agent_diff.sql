-- The differences between two agents, each given by a run's name or id or by a component's id. A row has the `part`
-- (component, hyperparameter, backing file, code or run), its `name`, the `change`, and the `first` and `second` value.
-- The change `inherited` means that the component itself is unchanged, but one of its dependencies changed.
CREATE MACRO agent_diff(a, b) AS TABLE
WITH RECURSIVE
    given(side, wanted) AS (VALUES (1, a), (2, b)),
    declared AS MATERIALIZED (FROM given JOIN agent_runs ON wanted IN (run, run_id)),
    versions AS MATERIALIZED (FROM internal.component_versions),
    edges AS MATERIALIZED (FROM component_edges),
    reached(side, component_id) AS (
        SELECT side, coalesce(agent_id, component_id, if(run_id IS NULL, error(wanted || ' is neither a run with an agent nor the id of a component'), NULL))
        FROM given LEFT JOIN declared USING (side, wanted) LEFT JOIN versions ON component_id = wanted
        UNION
        SELECT side, to_id FROM reached JOIN edges ON from_id = component_id
    ),
    members AS (FROM reached JOIN versions USING (component_id)),
    both_runs AS (FROM declared WHERE (SELECT count(*) FROM declared) = 2),
    facts(side, part, name, field, value) AS (
        SELECT side, 'component', name, unnest(['inherited', 'source', 'dependencies']), unnest([
            component_id,
            array_to_string(sources->>'$[*].hash', ' '),
            array_to_string(list_transform(
                dependencies::STRUCT(attribute VARCHAR, name VARCHAR, id VARCHAR)[],
                lambda edge: if(edge.attribute = edge.name, edge.name, edge.attribute || ': ' || edge.name)
            ), ', ')
        ])
        FROM members
        UNION ALL
        SELECT side, 'component', name, 'spec.' || key, value::VARCHAR FROM members, json_each(spec)
        UNION ALL
        SELECT side, 'hyperparameter', key, 'changed', value::VARCHAR FROM both_runs, json_each(hyperparameters)
        UNION ALL
        SELECT side, 'backing file', value->>'name', 'changed', string_agg(value->>'hash', ' ' ORDER BY id)
        FROM both_runs, json_each(backing_files) GROUP BY ALL
        UNION ALL
        SELECT side, 'code', key, 'changed', value->>'$' FROM both_runs, json_each(code)
        UNION ALL
        SELECT side, 'run', unnest(['purpose', 'parent']), 'changed', unnest([purpose, parent_run]) FROM both_runs
    ),
    differing AS (
        SELECT
            part, name, field,
            any_value(value) FILTER (side = 1) AS first,
            any_value(value) FILTER (side = 2) AS second
        FROM facts GROUP BY ALL
        HAVING first IS DISTINCT FROM second
    )
SELECT
    part,
    name,
    CASE
        WHEN field NOT IN ('inherited', 'changed') THEN field
        WHEN first IS NULL THEN 'added'
        WHEN second IS NULL THEN 'removed'
        ELSE field
    END AS change,
    first,
    second
FROM differing
WINDOW same AS (PARTITION BY part, name)
QUALIFY if(
    count(*) OVER same = 1 OR bool_or(change IN ('added', 'removed')) OVER same,
    field IN ('inherited', 'changed'),
    field != 'inherited'
)
ORDER BY part != 'component', part, change = 'inherited', name, change
