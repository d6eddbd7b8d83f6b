-- The newest SubmitTime of this version and of those before it, which shows whether the next version's has advanced.
ALTER TABLE annals.projected_job_versions ADD COLUMN last_submitted_at timestamptz;
COMMENT ON COLUMN annals.job_versions.time IS 'When it was submitted, or for a stop, a scale or a revert when that was first seen.';

-- The region of a recorded Nomad cluster, by which readers may name its source. The recorder sets it on each connection.
ALTER TABLE annals.sources ADD COLUMN region text;

-- Tables that are still empty need no rebuild.
UPDATE annals.projections SET version = 2 WHERE name IN ('history', 'nomad') AND position = 0 AND NOT rebuilding;
