-- The ids that have given way to another run of their name, by the rule in internal.run_facts, each with that run's id.
SELECT DISTINCT run_id, heir
FROM internal.openings
JOIN internal.heirs_by_name('internal.resolved_runs') USING (run)
WHERE kind = 'curve' AND run_id NOT IN (SELECT run_id FROM internal.resolved_runs)
