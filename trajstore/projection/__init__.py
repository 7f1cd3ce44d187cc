"""From the log to SQL: numbered DuckDB slot files, and the views over them. All of it can be rebuilt."""
