-- What runs declare about their agents.

CREATE TABLE declarations (
    time_ns BIGINT,
    run_id VARCHAR,
    setup VARCHAR,
    agent_id VARCHAR,
    hyperparameters JSON,
    purpose VARCHAR,
    parent_id VARCHAR,
    files JSON,
    code JSON
);
