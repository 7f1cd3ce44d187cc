-- The curves of the chosen runs, or only those in the list `names`, with one value per step: the one logged last.
-- `training` is as in internal.trainings, so what two runs logged of one training counts once. Retracted values are left out.
CREATE MACRO internal.series(pattern, names) AS TABLE
SELECT training, trial, name, step, arg_max(value, coalesce(epoch_us(time), 0)::HUGEINT * 16777216 + turn) AS value,
    min(value) <> max(value) AS is_repeated
FROM curves
JOIN (SELECT training, unnest(run_ids) AS run_id, unnest(range(len(run_ids))) AS turn FROM internal.trainings(pattern)) USING (run_id)
WHERE NOT retracted AND (names IS NULL OR list_contains(names::VARCHAR[], name))
GROUP BY training, trial, name, step
