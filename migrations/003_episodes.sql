-- Episodes and their steps.

CREATE TABLE episode_starts (
    time_ns BIGINT,
    episode BIGINT,
    run_id VARCHAR,
    roles_id VARCHAR,
    seed VARCHAR,
    metadata JSON
);

CREATE TABLE role_declarations (time_ns BIGINT, roles_id VARCHAR, spec JSON);

CREATE TABLE env_steps (
    episode BIGINT,
    position BIGINT,
    step BIGINT,
    agent VARCHAR,
    action JSON,
    observation JSON USING COMPRESSION zstd,
    raw_reward DOUBLE,
    terminated BOOLEAN,
    truncated BOOLEAN,
    ends BOOLEAN,
    rejection VARCHAR,
    info JSON,
    batch BIGINT
);

-- The frame of the log that holds the exact values of each batch of steps.
CREATE TABLE step_batches (batch BIGINT, address VARCHAR);
