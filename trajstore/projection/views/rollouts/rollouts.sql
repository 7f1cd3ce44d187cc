-- One row per rollout, whatever became of it: an item of a buffer, a line of a dump, or one added from Python.
SELECT
    i.run_id,  -- The id of its run.
    i.run,  -- The name of that run.
    i.uid,  -- The item's own id, as text.
    i.instance::JSON AS instance_id,  -- The id of its group, as JSON, because 1 and "1" are different groups.
    i.reward,  -- The reward as written; NULL for a database row that awaits evaluation.
    coalesce(i.readable, i.item) -> 'messages' AS messages,  -- The chat.
    coalesce(i.readable, i.item) -> 'extra_info' AS extra_info,  -- The sample's metadata.
    i.weight_version,  -- The version of the weights that produced it, if the item gives one.
    i.state,  -- pending, unacknowledged, served or dropped; recorded if no buffer is to serve it; for a database row also untrainable or unreadable.
    i.reason,  -- Why it was dropped or is unreadable.
    i.batch,  -- The last batch that it was served or dropped in.
    i.version - i.weight_version AS staleness,  -- How many versions old it was when it left the buffer.
    i.session AS session_id,  -- The session that it is a step of.
    i.step,  -- Its step number there, or the training step that a dump gives.
    i.completes,  -- Whether it completes its session.
    make_timestamp(i.time_ns // 1000) AS written_at,  -- When it arrived or last changed, in UTC.
    make_timestamp(i.moved_ns // 1000) AS left_at,  -- When it was served or dropped, in UTC.
    i.source,  -- The database or dump that it was read from; NULL if it was posted or added.
    i.item,  -- The whole item, as the text that was written.
    internal.is_retracted(i.run_id, 'rollout', i.key) AS retracted  -- Whether it is withdrawn, on its own or with its run.
FROM internal.rollout_items i
