-- The SQL twin of trajstore.identity.combine. The constant is the digest of an empty mapping.
CREATE MACRO internal.identity(action, env_params, components) AS
    md5(action || coalesce(env_params, unhex('ac69880be8c04c40e2fe726341145871')) || coalesce(components, unhex('ac69880be8c04c40e2fe726341145871')))
