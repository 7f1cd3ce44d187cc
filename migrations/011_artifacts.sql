-- Saved files. The name of a folder ends in a slash, and its hash is that of the listing of its files.

CREATE TABLE artifact_saves (
    time_ns BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    name VARCHAR,
    step BIGINT,
    size BIGINT,
    hash VARCHAR
);
