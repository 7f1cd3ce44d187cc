-- A trial's action and env_params as one object. If the two share a key, the env_params are nested under "env_params".
CREATE MACRO internal.settings_of(action, env_params) AS
    CASE
        WHEN env_params IS NULL THEN action
        WHEN list_has_any(json_keys(action), json_keys(env_params))
            THEN internal.joined(action, ('{"env_params":' || env_params || '}')::JSON)
        ELSE internal.joined(action, env_params)
    END
