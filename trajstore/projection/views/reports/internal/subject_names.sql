-- What each subject is called in results. An experiment has no run_id, and its name stands for the run's.
CREATE MACRO internal.subject_names(pattern) AS TABLE
SELECT DISTINCT subject, subject_id AS run_id, subject_name AS run, experiment FROM internal.subjects(pattern)
