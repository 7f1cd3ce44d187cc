-- Whether an episode or a rollout is withdrawn, on its own or with its whole run. `item_kind` is episode or rollout, and
-- `item_key` the episode's id or the rollout's key.
CREATE MACRO internal.is_retracted(item_run, item_kind, item_key) AS
    item_run IN (SELECT w.run_id FROM internal.retracted w WHERE w.trial IS NULL AND NOT w.cache_only)
    OR item_run || ' ' || item_key IN (SELECT w.run_id || ' ' || w.key FROM internal.retracted_items w WHERE w.kind = item_kind)
