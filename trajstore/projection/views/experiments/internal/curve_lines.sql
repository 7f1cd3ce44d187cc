-- The lines of files that are points in time, each with its values as a JSON object.
-- Of an overwritten file, these are the lines of its latest version, with those that it shares with earlier ones.
-- Where a training was logged to two tables in one folder, such as progress.csv and progress.json, the longer is used.
-- A run that has lines of curves gets no points from its trials. `tabled` names the values of a line that its training
-- also wrote to a table, as Stable-Baselines3 does with both progress.csv and an event file.
WITH
    spans AS (
        SELECT
            source, generation, any_value(run_id) AS run_id, any_value(kind) AS kind,
            min(min(ordinal)) OVER (PARTITION BY source ORDER BY generation DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                AS until
        FROM internal.reads
        WHERE kind = 'curves' OR contains(traits, 'over-time')
        GROUP BY source, generation
    ),
    tables AS (
        SELECT source, member
        FROM internal.files JOIN (SELECT run_id, member FROM internal.resolved_runs) USING (run_id)
        WHERE has_trials AND used AND run_id NOT IN (SELECT run_id FROM spans WHERE kind = 'curves')
        QUALIFY row_number() OVER (PARTITION BY member, run ORDER BY row_count DESC, path) = 1
    ),
    table_lines AS NOT MATERIALIZED (
        SELECT v.run_id, member, step, observation AS point, ended_at AS time_ns, l.retracted
        FROM internal.records l
        JOIN (FROM spans JOIN tables USING (source)) v USING (source, generation)
        WHERE trial IS NOT NULL AND ordinal < coalesce(until, ordinal + 1)
    ),
    own AS (FROM spans JOIN (SELECT run_id, member FROM internal.resolved_runs) USING (run_id) WHERE kind = 'curves')
SELECT run_id, step, point, time_ns, NULL::VARCHAR[] AS tabled, retracted FROM table_lines
UNION ALL
SELECT run_id, step, observation, (extra ->> 'time_ns')::BIGINT, tabled, false
FROM internal.current_lines
JOIN own USING (source, generation)
LEFT JOIN (
    SELECT member, step, flatten(list(json_keys(point))) AS tabled
    FROM table_lines SEMI JOIN own USING (member)
    GROUP BY member, step
) USING (member, step)
WHERE reason IS NULL AND ordinal < coalesce(until, ordinal + 1)
