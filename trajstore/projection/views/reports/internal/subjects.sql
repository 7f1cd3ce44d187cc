-- The chosen runs, each with the number of the `subject` that its trials are ranked in: its experiment if the runs are
-- pooled, and else the run itself. Results about a subject bear its `subject_id` and `subject_name`. `turn` is the
-- run's place in its subject.
CREATE MACRO internal.subjects(pattern) AS TABLE
SELECT
    *,
    dense_rank() OVER (ORDER BY subject_name, subject_id)::INTEGER AS subject,
    row_number() OVER (PARTITION BY subject_name, subject_id ORDER BY run_started_at, run, run_id)::INTEGER AS turn
FROM (
    SELECT *, if(pooled, NULL, run_id) AS subject_id, if(pooled, experiment, run) AS subject_name
    FROM internal.chosen_runs(pattern)
)
