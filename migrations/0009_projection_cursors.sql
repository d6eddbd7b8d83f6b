-- Each projection gets a cursor and a version of its own. The tables stay as they are.

-- A projection that is being rebuilt has a second row, for the tables that are being filled.
CREATE TABLE annals.projections (
    name       text COLLATE "C",
    rebuilding boolean,
    version    integer NOT NULL,
    start      bigint NOT NULL, -- the position after which it began to read
    started_at timestamptz NOT NULL DEFAULT now(),
    position   bigint NOT NULL, -- every batch up to here is in its tables
    hash       bytea NOT NULL,
    set_aside  bigint NOT NULL DEFAULT 0, -- how many events it could not take
    PRIMARY KEY (name, rebuilding)
);

-- The newest of the events that a projection could not take.
CREATE TABLE annals.set_aside (
    name       text COLLATE "C",
    rebuilding boolean,
    position   bigint,
    ord        integer,
    error      text NOT NULL,
    PRIMARY KEY (name, rebuilding, position, ord),
    FOREIGN KEY (name, rebuilding) REFERENCES annals.projections ON DELETE CASCADE ON UPDATE CASCADE
);

-- A server of the release before may be in the middle of a round.
LOCK annals.projection;

-- After a restore, the one cursor stood at 0 while the tables already held the rows up to the floor.
INSERT INTO annals.projections (name, rebuilding, version, start, position, hash)
SELECT name, false, 1, 0, greatest(position, floor),
       CASE WHEN position >= floor THEN hash
            ELSE coalesce((SELECT prev_hash FROM annals.log WHERE position = floor + 1 AND ord = 0), hash) END
FROM annals.projection, annals.meta, unnest(ARRAY['history', 'config_changes', 'nomad', 'kubernetes']) name;

DROP TABLE annals.projection;

-- During a rolling upgrade, servers of the release before still read the one cursor, and their leader moves it.
-- This view stands in for it: it shows the slowest of the four, and moves all of them if they are level.
CREATE VIEW annals.projection AS
SELECT position, hash FROM annals.projections
WHERE NOT rebuilding AND name IN ('history', 'config_changes', 'nomad', 'kubernetes')
ORDER BY position LIMIT 1;

CREATE FUNCTION annals.move_level_projections() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    moved integer;
BEGIN
    UPDATE annals.projections SET position = NEW.position, hash = NEW.hash
    WHERE NOT rebuilding AND name IN ('history', 'config_changes', 'nomad', 'kubernetes')
        AND hash = OLD.hash AND NEW.position > OLD.position;
    GET DIAGNOSTICS moved = ROW_COUNT;
    IF moved <> 4 THEN
        RAISE EXCEPTION 'the projections now have a cursor each: upgrade this server' USING ERRCODE = 'object_not_in_prerequisite_state';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER move_level_projections INSTEAD OF UPDATE ON annals.projection
    FOR EACH ROW EXECUTE FUNCTION annals.move_level_projections();
