-- The SQL equivalent of trajstore.identity.combine.
CREATE MACRO internal.identity(action, env_params, components) AS md5(internal.digests(action, env_params, components))
