-- The tables of one slot that hold ingested files. Every slot has every table.
-- Columns named like an event's fields are filled from them; see trajstore/events.py for their meaning.
-- Digests and chains are random bits, so trying to compress them only costs time.

CREATE TABLE slot (id VARCHAR, predecessor VARCHAR, schema_id VARCHAR, row_count BIGINT, sealed BOOLEAN);

-- The parts of the log position that have changed since the previous slot.
CREATE TABLE progress (name VARCHAR, state BLOB);

-- One row per non-blank line of a result file. The row is a record of the file's kind or, if `reason` is set, a line
-- that could not be parsed.
-- `contested` marks the lines that may supersede another line or be superseded: a provisional line (a last line that
-- had no newline yet), a line at the same place as a provisional one, and a line with `facts`, whose trial key a later
-- line may repeat.
CREATE TABLE lines (
    source BIGINT,
    generation BIGINT,
    root BIGINT,
    ordinal BIGINT,
    chain BIGINT USING COMPRESSION uncompressed,
    line BIGINT,
    position BIGINT,
    tail BLOB,
    whole BOOLEAN,
    contested BOOLEAN,
    has_sidecars BOOLEAN,
    step BIGINT,
    reward DOUBLE USING COMPRESSION uncompressed,
    action JSON USING COMPRESSION zstd,
    action_digest BLOB USING COMPRESSION uncompressed,
    observation JSON USING COMPRESSION zstd,
    env_params JSON,
    env_digest BLOB,
    extra JSON,
    facts JSON,
    exact BLOB,
    reason VARCHAR,
    text VARCHAR
);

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
