-- Runs and trials recorded from Python, component registrations and retractions.

CREATE TABLE openings (
    time_ns BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    scope VARCHAR,
    kind VARCHAR,
    direction VARCHAR,
    mirror VARCHAR,
    writer BIGINT
);

CREATE TABLE sightings (
    time_ns BIGINT,
    writer BIGINT,
    host VARCHAR,
    pid BIGINT,
    process VARCHAR,
    alive_until BIGINT,
    finished BOOLEAN
);

CREATE TABLE recordings (
    time_ns BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    scope VARCHAR,
    trial BIGINT USING COMPRESSION uncompressed,
    step BIGINT,
    status VARCHAR,
    reward DOUBLE USING COMPRESSION uncompressed,
    action JSON USING COMPRESSION zstd,
    action_digest BLOB USING COMPRESSION uncompressed,
    observation JSON USING COMPRESSION zstd,
    env_params JSON,
    env_digest BLOB,
    extra JSON,
    components VARCHAR,
    components_digest BLOB,
    exact BLOB,
    cached BOOLEAN,
    copy_of BIGINT,
    copy_of_run VARCHAR,
    elapsed_s DOUBLE,
    error VARCHAR,
    settled BOOLEAN,
    job_state VARCHAR,
    nodes BIGINT,
    gpu VARCHAR
);

CREATE TABLE registrations (
    time_ns BIGINT,
    component_id VARCHAR,
    name VARCHAR,
    class_name VARCHAR,
    version VARCHAR,
    published BOOLEAN,
    spec JSON,
    kind VARCHAR,
    package VARCHAR,
    manifest VARCHAR,
    sources JSON,
    dependencies JSON
);

CREATE TABLE withdrawals (time_ns BIGINT, run_id VARCHAR, trial BIGINT, reason VARCHAR, undo BOOLEAN, author VARCHAR);
