-- The columns that name each subject in results. For an experiment, `run_id` is NULL and `run` is its own name.
CREATE MACRO internal.subject_names(pattern) AS TABLE
SELECT DISTINCT subject, subject_id AS run_id, subject_name AS run, experiment FROM internal.subjects(pattern)
