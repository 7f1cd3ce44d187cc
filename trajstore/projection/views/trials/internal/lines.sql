-- One row per non-blank line of a result file, as it was read.
SELECT
    source, generation, root, ordinal, chain, reading, line, tail, whole, contested, has_sidecars, facts, reason, text,
    line_position AS position,
    line_step AS step,
    line_env_params AS env_params,
    line_env_digest AS env_digest,
    line_extra AS extra,
    reward, action, action_digest, observation, exact
FROM internal.records
WHERE source IS NOT NULL
