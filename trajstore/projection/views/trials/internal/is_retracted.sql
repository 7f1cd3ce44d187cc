-- Whether an episode or a rollout is withdrawn, on its own or with its whole run. `item_kind` is episode or rollout, and
-- `item_key` the episode's id or the rollout's key.
CREATE MACRO internal.is_retracted(item_run, item_kind, item_key) AS
    item_run IN (FROM internal.retracted_runs)
    OR item_run || ' ' || item_key IN (SELECT w.run_id || ' ' || w.key FROM internal.retracted_items w WHERE w.kind = item_kind)
