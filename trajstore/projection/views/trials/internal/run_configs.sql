-- The latest settings given for each run with `ingest --config` and `--system`.
SELECT run_id, arg_max(COLUMNS(* EXCLUDE (run_id)), time_ns) FROM internal.configurations GROUP BY run_id
