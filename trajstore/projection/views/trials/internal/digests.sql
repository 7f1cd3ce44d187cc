-- The SQL equivalent of trajstore.identity.key. The constant is the digest of an empty mapping; as a literal, it
-- binds faster than through unhex.
CREATE MACRO internal.digests(action, env_params, components) AS
    action
    || coalesce(env_params, '\xac\x69\x88\x0b\xe8\xc0\x4c\x40\xe2\xfe\x72\x63\x41\x14\x58\x71')
    || coalesce(components, '\xac\x69\x88\x0b\xe8\xc0\x4c\x40\xe2\xfe\x72\x63\x41\x14\x58\x71')
