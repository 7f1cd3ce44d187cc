-- The SQL equivalent of trajstore.identity.key. The constant is the digest of an empty mapping.
CREATE MACRO internal.digests(action, env_params, components) AS
    action
    || coalesce(env_params, unhex('ac69880be8c04c40e2fe726341145871'))
    || coalesce(components, unhex('ac69880be8c04c40e2fe726341145871'))
