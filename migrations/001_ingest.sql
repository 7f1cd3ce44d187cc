-- What is known about ingested files. Their lines are in `records`.
-- Columns named like an event's fields are filled from them; see trajstore/events.py for their meaning.

-- The parts of the log position that have changed since the previous slot.
CREATE TABLE progress (name VARCHAR, state BLOB);

-- One row per LinesRead event. `extent` is the ordinal after the event's last line, and `row_count` is the number of
-- valid records in the file up to that point.
CREATE TABLE reads (
    time_ns BIGINT,
    source BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    path VARCHAR,
    format VARCHAR,
    started_at BIGINT,
    generation BIGINT,
    root BIGINT,
    kind VARCHAR,
    parent BIGINT,
    ordinal BIGINT,
    extent BIGINT,
    row_count BIGINT,
    size BIGINT,
    cursor BLOB
);

CREATE TABLE checks (time_ns BIGINT, path VARCHAR, source BIGINT, signature BLOB);

CREATE TABLE descriptions (
    time_ns BIGINT,
    source BIGINT,
    generation BIGINT,
    root BIGINT,
    workload VARCHAR,
    metric_names JSON,
    failure_value DOUBLE,
    env_declared BOOLEAN,
    slurm BOOLEAN,
    system VARCHAR,
    settings JSON,
    settings_digest VARCHAR,
    note VARCHAR,
    bad_lines JSON
);

CREATE TABLE annotations (
    time_ns BIGINT,
    source BIGINT,
    chain BIGINT,
    has_folder BOOLEAN,
    copy_of BIGINT,
    env_params JSON,
    env_digest BLOB,
    env_sure BOOLEAN,
    extra JSON,
    job_state VARCHAR,
    elapsed_s DOUBLE,
    ended_at BIGINT,
    nodes BIGINT,
    gpu VARCHAR,
    system VARCHAR,
    settings_digest VARCHAR,
    stamp BLOB,
    disputed BOOLEAN
);

CREATE TABLE configurations (
    time_ns BIGINT,
    run_id VARCHAR,
    system VARCHAR,
    gpus_per_node BIGINT,
    space JSON,
    space_size DOUBLE,
    direction VARCHAR,
    read_options VARCHAR,
    env_declared BOOLEAN,
    roles_id VARCHAR
);
