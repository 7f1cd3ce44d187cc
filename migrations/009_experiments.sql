-- Experiments, objectives, tags and curves.

ALTER TABLE reads ADD COLUMN experiment VARCHAR;
ALTER TABLE reads ADD COLUMN setting VARCHAR;
ALTER TABLE reads ADD COLUMN reading BIGINT;
ALTER TABLE reads ADD COLUMN checked BOOLEAN;
ALTER TABLE reads ADD COLUMN context VARCHAR;
ALTER TABLE configurations ADD COLUMN objectives JSON;
ALTER TABLE configurations ADD COLUMN tags JSON;

CREATE TABLE taggings (time_ns BIGINT, run_id VARCHAR, key VARCHAR, value JSON, author VARCHAR);

-- The points that Store.log recorded. Those of files are in `records`.
CREATE TABLE logged_values (batch BIGINT, run_id VARCHAR, name VARCHAR, step BIGINT, value DOUBLE, time_ns BIGINT);

-- `interim` is NULL instead of false, and `experiment` is NULL if it is the run's name.
ALTER TABLE records ADD COLUMN interim BOOLEAN;
ALTER TABLE records ADD COLUMN experiment VARCHAR;

-- For `place`, `label`, `pool`, `setting` and `member`, see the view internal.run_places.
ALTER TABLE resolved_runs ADD COLUMN objectives JSON;
ALTER TABLE resolved_runs ADD COLUMN tags JSON;
ALTER TABLE resolved_runs ADD COLUMN note VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN traits VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN place VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN label VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN pool VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN setting VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN member VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN moved_to VARCHAR;
ALTER TABLE resolved_runs ADD COLUMN experiment VARCHAR;
