-- The job behind each trial, the user's labels, and retractions that only stop reuse.

ALTER TABLE descriptions ADD COLUMN reward_function VARCHAR;
ALTER TABLE descriptions ADD COLUMN job_source VARCHAR;

ALTER TABLE annotations ADD COLUMN job_digest VARCHAR;
ALTER TABLE annotations ADD COLUMN job_source VARCHAR;
ALTER TABLE annotations ADD COLUMN script_digest VARCHAR;
ALTER TABLE annotations ADD COLUMN config JSON;
ALTER TABLE annotations ADD COLUMN path VARCHAR;
ALTER TABLE annotations ADD COLUMN job_id BIGINT;
ALTER TABLE annotations ADD COLUMN node_info JSON;
ALTER TABLE annotations ADD COLUMN job_stamps BLOB;
ALTER TABLE annotations ADD COLUMN unproven BOOLEAN;

ALTER TABLE configurations ADD COLUMN labels VARCHAR;
ALTER TABLE configurations ADD COLUMN job_settings JSON;

ALTER TABLE recordings ADD COLUMN job_key VARCHAR;
ALTER TABLE recordings ADD COLUMN config JSON;
ALTER TABLE recordings ADD COLUMN reward_function VARCHAR;
ALTER TABLE recordings ADD COLUMN path VARCHAR;
ALTER TABLE recordings ADD COLUMN job_id BIGINT;
ALTER TABLE recordings ADD COLUMN node_info JSON;
ALTER TABLE recordings ADD COLUMN outdated BOOLEAN;

ALTER TABLE withdrawals ADD COLUMN cache_only BOOLEAN;

CREATE TABLE completions (
    time_ns BIGINT,
    trial BIGINT,
    scope VARCHAR,
    job_key VARCHAR,
    config JSON,
    reward_function VARCHAR,
    path VARCHAR,
    job_id BIGINT,
    node_info JSON,
    nodes BIGINT
);
