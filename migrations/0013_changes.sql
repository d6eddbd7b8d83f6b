-- Lets a server find the objects that have changed since a position, and lets a cursor tell one log from another.

CREATE INDEX objects_by_change ON annals.objects (kind, position);

-- The objects that were deleted within the last 100,000 positions. A trigger keeps it, so that it is complete
-- whichever release deletes one.
CREATE TABLE annals.deleted_objects (
    position  bigint NOT NULL, -- of the newest batch then, which is the one that deleted it or a later one
    kind      text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL,
    name      text COLLATE "C" NOT NULL
);
CREATE INDEX deleted_objects_by_position ON annals.deleted_objects (position);

CREATE FUNCTION annals.note_deletions() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    head bigint := (SELECT max(position) FROM annals.log);
BEGIN
    IF head IS NULL THEN
        -- A restore has emptied the log.
        DELETE FROM annals.deleted_objects;
    ELSE
        DELETE FROM annals.deleted_objects WHERE position < head - 100000;
        INSERT INTO annals.deleted_objects SELECT head, kind, namespace, name FROM deleted;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER note_deletions AFTER DELETE ON annals.objects REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT EXECUTE FUNCTION annals.note_deletions();

-- A batch that the cursor's owner has read. Release 0.1.0 moves a cursor and leaves these, so they have a position
-- of their own. Both are null if no batch is known.
ALTER TABLE annals.cursors ADD COLUMN seen_position bigint, ADD COLUMN seen_hash bytea;
UPDATE annals.cursors
SET (seen_position, seen_hash) = (SELECT position, hash FROM annals.log WHERE position = sent LIMIT 1);
