-- When a trial was recorded, where that is not the time by which it is ordered.

ALTER TABLE recordings ADD COLUMN measured_ns BIGINT;
