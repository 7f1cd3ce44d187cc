-- The episodes that have steps.
FROM internal.resolved_episodes WHERE NOT is_summed
