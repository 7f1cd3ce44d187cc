-- The rollout buffer: its items, their state changes, and its settings.

CREATE TABLE rollout_writes (
    time_ns BIGINT,
    run_id VARCHAR,
    key VARCHAR,
    uid VARCHAR,
    instance VARCHAR,
    reward DOUBLE,
    weight_version BIGINT,
    session VARCHAR,
    step BIGINT,
    completes BOOLEAN,
    trainable BOOLEAN,
    item VARCHAR USING COMPRESSION zstd,
    readable VARCHAR,
    source VARCHAR,
    digest BLOB,
    problem VARCHAR
);

CREATE TABLE rollout_moves (
    time_ns BIGINT,
    run_id VARCHAR,
    batch VARCHAR,
    state VARCHAR,
    keys VARCHAR,
    reason VARCHAR,
    version BIGINT
);

CREATE TABLE batch_marks (time_ns BIGINT, run_id VARCHAR, batch VARCHAR, mark VARCHAR);

CREATE TABLE buffer_starts (time_ns BIGINT, run_id VARCHAR, group_size BIGINT, settings JSON, request JSON);
