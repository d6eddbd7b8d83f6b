-- What retention needs. The list of archived files is in `objects`, and changes with an event.

-- The positions above this, up to the floor, are read from the archive. Null if none are.
ALTER TABLE annals.meta ADD COLUMN horizon bigint CHECK (horizon >= 0 AND horizon < floor);

-- The latest time among an epoch's batches at or below the floor. The state before it is gone.
ALTER TABLE annals.epochs ADD COLUMN pruned_until timestamptz;

-- The few events at or below the floor that must outlive it: each object's last version there,
-- and the last frames of each epoch, from which its source resumes.
CREATE TABLE annals.kept (LIKE annals.log INCLUDING STORAGE INCLUDING COMPRESSION, PRIMARY KEY (position, ord));
CREATE INDEX kept_index ON annals.kept (source, epoch, index, position) WHERE ord = 0;

-- Every event that Postgres still has. One that is yet to be deleted from the log comes twice.
-- The planner inlines this like a view, but views are for users.
CREATE FUNCTION annals.at_hand() RETURNS SETOF annals.log LANGUAGE sql STABLE AS $$
    SELECT * FROM annals.log UNION ALL SELECT * FROM annals.kept
$$;
