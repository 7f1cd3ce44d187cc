-- The resolved tables: what the rules in projection/views make of the events, kept up to date by projection/resolve.

-- One row per non-blank line of a result file, and one per recorded trial. A row is deleted only to make way for a
-- later reading of its line.
-- Each slot also has a column `param:<name>` or `result:<name>` for each parameter and metric of its trials.
-- A slot lacks the columns that are NULL in all its rows.
-- Digests and chains are random bits, so trying to compress them only costs time. So does choosing a method.
CREATE TABLE records (
    -- These are never updated. They are NULL for a recorded trial, except that its id is in `chain`.
    -- `reason` is set for a line that could not be parsed. `contested` marks the lines that may supersede another line
    -- or be superseded: a provisional line (a last line that had no newline yet), a line at the same place as a
    -- provisional one, and a line with `facts`, whose trial key a later line may repeat.
    source BIGINT USING COMPRESSION rle,
    generation BIGINT USING COMPRESSION rle,
    root BIGINT USING COMPRESSION rle,
    ordinal BIGINT USING COMPRESSION bitpacking,
    chain BIGINT USING COMPRESSION uncompressed,
    reading BIGINT USING COMPRESSION rle,
    line BIGINT USING COMPRESSION bitpacking,
    tail BLOB,
    whole BOOLEAN USING COMPRESSION rle,
    contested BOOLEAN USING COMPRESSION rle,
    has_sidecars BOOLEAN USING COMPRESSION rle,
    facts JSON,
    reason VARCHAR,
    text VARCHAR,
    line_position BIGINT USING COMPRESSION bitpacking,
    line_step BIGINT USING COMPRESSION bitpacking,
    line_env_params JSON,
    line_env_digest BLOB,
    line_extra JSON,
    -- These are never updated either.
    reward DOUBLE USING COMPRESSION uncompressed,
    action JSON USING COMPRESSION zstd,
    action_digest BLOB USING COMPRESSION uncompressed,
    observation JSON USING COMPRESSION uncompressed,
    exact BLOB,
    -- From here on, later events can change a column. All are NULL unless the row counts as a trial.
    -- `config` is NULL if it is just the action.
    trial BIGINT USING COMPRESSION uncompressed,
    run_id VARCHAR,
    run VARCHAR,
    attempt BIGINT USING COMPRESSION rle,
    position BIGINT USING COMPRESSION bitpacking,
    step BIGINT USING COMPRESSION bitpacking,
    env_params JSON,
    env_digest BLOB,
    metric_names JSON,
    metrics JSON,
    extra JSON,
    components VARCHAR,
    components_digest BLOB,
    status VARCHAR,
    error VARCHAR,
    cached BOOLEAN USING COMPRESSION rle,
    copy_of BIGINT,
    copy_of_run VARCHAR,
    scope VARCHAR,
    cloudai_key VARCHAR,
    config JSON,
    reward_function VARCHAR,
    path VARCHAR,
    job_id BIGINT,
    node_info JSON,
    job_state VARCHAR,
    nodes BIGINT,
    gpu VARCHAR,
    elapsed_s DOUBLE,
    ended_at BIGINT,
    measured_at BIGINT,
    order_ns BIGINT USING COMPRESSION rle,
    order_within BIGINT USING COMPRESSION bitpacking,
    settled BOOLEAN USING COMPRESSION rle,
    retracted BOOLEAN USING COMPRESSION rle,
    kept_from_cache BOOLEAN USING COMPRESSION rle
);

-- One row per run. `heartbeats` has the time and the `alive_until` of each unfinished writer's last one. The run is
-- running while one of them holds, and otherwise in its `last_state`.
CREATE TABLE resolved_runs (
    run_id VARCHAR,
    run VARCHAR,
    kind VARCHAR,
    scope VARCHAR,
    scope_note VARCHAR,
    source VARCHAR,
    direction VARCHAR,
    started_at BIGINT,
    heartbeats BIGINT[][],
    last_state VARCHAR,
    retracted BOOLEAN,
    workload VARCHAR,
    system VARCHAR,
    metric_names VARCHAR[],
    settings JSON,
    space JSON,
    space_size DOUBLE,
    gpus_per_node BIGINT
);

-- Besides the recorded steps, `env_steps` has those that were read from files. They have no batch.
ALTER TABLE env_steps ADD COLUMN run_id VARCHAR;
ALTER TABLE env_steps ADD COLUMN action_field VARCHAR;
ALTER TABLE env_steps ADD COLUMN allowed BOOLEAN;
ALTER TABLE env_steps ADD COLUMN reward DOUBLE;

-- One row per episode. One that `is_summed` came from a file that gives only its length and return.
CREATE TABLE resolved_episodes (
    episode BIGINT,
    run_id VARCHAR,
    run VARCHAR,
    is_summed BOOLEAN,
    position BIGINT,
    started_at BIGINT,
    number BIGINT,
    roles_id VARCHAR,
    roles VARCHAR[],
    seed HUGEINT,
    metadata JSON,
    observation JSON,
    info JSON,
    steps BIGINT,
    total_reward DOUBLE,
    joint_reward DOUBLE,
    terminated BOOLEAN,
    truncated BOOLEAN,
    finished BOOLEAN
);

-- These are NULL for a write that a later one has replaced.
ALTER TABLE rollout_writes ADD COLUMN run VARCHAR;
ALTER TABLE rollout_writes ADD COLUMN state VARCHAR;
ALTER TABLE rollout_writes ADD COLUMN batch VARCHAR;
ALTER TABLE rollout_writes ADD COLUMN reason VARCHAR;
ALTER TABLE rollout_writes ADD COLUMN moved_ns BIGINT;
ALTER TABLE rollout_writes ADD COLUMN version BIGINT;
