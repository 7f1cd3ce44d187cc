-- The trials of a scope that share the most "key":value fragments with the request. Ties go to the shortest text.
SELECT run, step, action, env_params, components_digest IS NOT NULL AS has_components
FROM (
    SELECT *, action || coalesce(env_params, '{}') AS text
    FROM internal.all_trials
    WHERE $scope IS NULL OR scope = $scope
)
ORDER BY
    len(list_filter($fragments, lambda part: contains(text, part || ',') OR contains(text, part || '}'))) DESC,
    len(list_filter($loose_fragments, lambda part: contains(lower(replace(text, '"', '')), part))) DESC,
    length(text), order_ns, order_within
LIMIT 50
