-- One row per item, with its latest content and its state.
FROM internal.rollout_writes WHERE state IS NOT NULL
