-- What makes history hard to edit, and what delivers it.

-- The leader's newest signature of each hour. They are a tripwire: only a copy that is kept elsewhere proves anything.
CREATE TABLE annals.checkpoints (
    position   bigint PRIMARY KEY,
    time       timestamptz NOT NULL,
    checkpoint text NOT NULL -- as JSON
);

-- How far each consumer and Sink has come. It is bookkeeping, and has no events: to move one by hand is to give
-- its owner a new id, which has.
CREATE TABLE annals.cursors (
    id           text COLLATE "C" PRIMARY KEY,
    position     bigint NOT NULL, -- acknowledged
    sent         bigint NOT NULL CHECK (sent >= position), -- handed out
    reader       text, -- a consumer's last
    leased_until timestamptz,
    failures     integer NOT NULL DEFAULT 0, -- of a Sink, since it last moved
    error        text,
    retry_at     timestamptz
);

CREATE FUNCTION annals.refuse_edit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'DELETE' THEN
        IF OLD.position <= (SELECT floor FROM annals.meta) THEN
            RETURN OLD;
        END IF;
    END IF;
    RAISE EXCEPTION 'the log is append-only, and refuses %', TG_OP
        USING ERRCODE = 'insufficient_privilege', HINT = 'Only retention removes batches, from the oldest on.';
END $$;

-- Partitions inherit the triggers on rows. The server gives each new one that on TRUNCATE.
CREATE TRIGGER refuse_update BEFORE UPDATE ON annals.log FOR EACH ROW EXECUTE FUNCTION annals.refuse_edit();
CREATE TRIGGER refuse_delete BEFORE DELETE ON annals.log FOR EACH ROW
    WHEN (current_setting('annals.restoring', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION annals.refuse_edit();
DO $$
DECLARE
    part regclass;
BEGIN
    FOR part IN SELECT relid FROM pg_partition_tree('annals.log') LOOP
        EXECUTE format('CREATE TRIGGER refuse_truncate BEFORE TRUNCATE ON %s EXECUTE FUNCTION annals.refuse_edit()', part);
    END LOOP;
END $$;
