-- What retention needs. The list of archived files is in `objects`, and changes with an event.

-- The positions above this, up to the floor, are read from the archive. Null if none are.
ALTER TABLE annals.meta ADD COLUMN horizon bigint CHECK (horizon >= 0 AND horizon < floor);

-- The few events at or below the floor that must outlive it: each object's last version there,
-- and the last frames of each epoch, from which its source resumes.
CREATE TABLE annals.kept (
    LIKE annals.log INCLUDING STORAGE INCLUDING COMPRESSION,
    is_version boolean NOT NULL, -- false if it is only kept as part of a last frame
    PRIMARY KEY (position, ord)
);
CREATE INDEX kept_index ON annals.kept (source, epoch, index, position) WHERE ord = 0;

-- Every event that Postgres still has. One that is yet to be deleted from the log comes twice.
-- The planner inlines this like a view, but views are for users.
CREATE FUNCTION annals.at_hand() RETURNS SETOF annals.log LANGUAGE sql STABLE AS $$
    SELECT * FROM annals.log
    UNION ALL
    SELECT position, index, time, recorded_at, ord, epoch, system, source, topic, type, key, namespace, actor,
           prev_hash, hash, digest, filter_keys, payload, clean
    FROM annals.kept
$$;
