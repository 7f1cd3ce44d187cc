-- What `ingest --config` and `--system` said about each run.
SELECT run_id, arg_max(COLUMNS(* EXCLUDE (run_id)), time_ns) FROM internal.configurations GROUP BY run_id
