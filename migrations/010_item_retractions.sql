-- Retractions of single episodes and rollouts.

CREATE TABLE item_withdrawals (
    time_ns BIGINT,
    run_id VARCHAR,
    kind VARCHAR,
    key VARCHAR,
    reason VARCHAR,
    undo BOOLEAN,
    author VARCHAR
);
