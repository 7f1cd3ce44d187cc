-- Saved files.

CREATE TABLE artifact_saves (
    time_ns BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    name VARCHAR,
    step BIGINT,
    size BIGINT,
    hash VARCHAR
);
