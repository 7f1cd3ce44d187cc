-- A trial's action and env_params as one flat object. Of a key that both have, the second is called env_params.<key>.
CREATE MACRO internal.params_of(action, env_params) AS
    CASE
        WHEN env_params IS NULL THEN action
        ELSE internal.joined(action, to_json(map_from_entries(list_transform(
            map_entries(env_params::MAP(VARCHAR, JSON)),
            lambda entry: (CASE WHEN list_contains(json_keys(action), entry.key) THEN 'env_params.' ELSE '' END || entry.key, entry.value)
        ))))
    END
