-- The log, and the state that commits with it. Users read the view `annals.events`; the tables
-- are private to the server. Names are compared byte by byte (COLLATE "C"): it is faster, and no
-- update of the system's locales can reorder an index.

CREATE TABLE annals.sources (
    name text COLLATE "C" PRIMARY KEY,
    -- Only a direct source takes appends from clients.
    kind text NOT NULL CHECK (kind IN ('direct', 'nomad', 'kubernetes', 'system'))
);

-- A source's last index is read from the log: a row updated by every commit would bloat under an
-- analyst's snapshot. What retention must not take with it is kept here.
CREATE TABLE annals.epochs (
    source       text COLLATE "C" NOT NULL REFERENCES annals.sources,
    epoch        integer NOT NULL CHECK (epoch >= 1),
    pruned_index bigint NOT NULL DEFAULT 0, -- the highest index at or below the floor
    PRIMARY KEY (source, epoch)
);

CREATE TABLE annals.meta (
    singleton      boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    log_id         uuid NOT NULL DEFAULT gen_random_uuid(),
    floor          bigint NOT NULL DEFAULT 0 CHECK (floor >= 0), -- the highest position pruned
    default_source text COLLATE "C" -- null until one is chosen, which means `local`
);

INSERT INTO annals.meta DEFAULT VALUES;
INSERT INTO annals.sources VALUES ('local', 'direct'), ('annals', 'system');
INSERT INTO annals.epochs (source, epoch) VALUES ('local', 1), ('annals', 1);

-- Always empty. Writers lock it to take turns, so that positions are given in commit order.
CREATE TABLE annals.turn ();

-- One row an event. What a frame shows is repeated on each row of its batch, since a filter may
-- skip the first. Fixed-width columns come first, to waste nothing on alignment.
CREATE TABLE annals.log (
    position    bigint NOT NULL,
    index       bigint NOT NULL,
    time        timestamptz NOT NULL,
    recorded_at timestamptz NOT NULL,
    ord         integer NOT NULL, -- the event's place in its batch, from 0
    epoch       integer NOT NULL,
    system      boolean NOT NULL,
    source      text COLLATE "C" NOT NULL,
    topic       text COLLATE "C" NOT NULL,
    type        text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    namespace   text COLLATE "C" NOT NULL,
    actor       text COLLATE "C" NOT NULL,
    prev_hash   bytea NOT NULL,
    hash        bytea NOT NULL,
    digest      bytea, -- on the first row: equal for batches whose events are equal as JSON
    filter_keys text[] COLLATE "C",
    payload     text NOT NULL, -- as it was sent, which jsonb could not promise
    clean       text, -- a copy that jsonb accepts, of the few payloads that it would refuse
    PRIMARY KEY (position, ord)
) PARTITION BY RANGE (position);

-- Compress payloads in place rather than move them out of line, so that a replay reads one table.
-- The other columns must not keep the default, or Postgres would move them out of line first.
ALTER TABLE annals.log
    ALTER payload SET STORAGE MAIN,
    ALTER source SET STORAGE MAIN, ALTER topic SET STORAGE MAIN, ALTER type SET STORAGE MAIN,
    ALTER key SET STORAGE MAIN, ALTER namespace SET STORAGE MAIN, ALTER filter_keys SET STORAGE MAIN,
    ALTER actor SET STORAGE MAIN,
    ALTER prev_hash SET STORAGE PLAIN, ALTER hash SET STORAGE PLAIN, ALTER digest SET STORAGE PLAIN;
DO $$
BEGIN
    ALTER TABLE annals.log ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- this Postgres was built without lz4, and uses pglz
END $$;

-- The default pending list of 4 MB stalls a commit for half a second at each flush.
CREATE INDEX log_keys ON annals.log USING gin (array_prepend(key, filter_keys))
    WITH (gin_pending_list_limit = 256);
CREATE INDEX log_topic ON annals.log (topic, position);
CREATE INDEX log_source ON annals.log (source, position);
CREATE INDEX log_index ON annals.log (source, epoch, index, position) WHERE ord = 0;
CREATE INDEX log_time ON annals.log USING brin (time) WITH (autosummarize = on);

-- The server attaches the later partitions, each named after its first position.
CREATE TABLE annals.log_1 (LIKE annals.log INCLUDING ALL);
ALTER TABLE annals.log ATTACH PARTITION annals.log_1 FOR VALUES FROM (1) TO (100001);

-- The answer given for a request's Idempotency-Key, or for a frame's DedupeKey.
CREATE TABLE annals.receipts (
    source      text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL, -- of what was sent under this key
    last_source text COLLATE "C" NOT NULL,
    index       bigint NOT NULL,
    position    bigint NOT NULL,
    appended    bigint NOT NULL,
    duplicates  bigint NOT NULL,
    recorded_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (source, key)
);

-- The current version of all other state. A row changes only in the commit of its event, so the
-- earlier versions are in the log.
CREATE TABLE annals.objects (
    kind         text COLLATE "C" NOT NULL,
    namespace    text COLLATE "C" NOT NULL,
    name         text COLLATE "C" NOT NULL,
    create_index bigint NOT NULL,
    modify_index bigint NOT NULL, -- the object's version
    position     bigint NOT NULL, -- of the batch that wrote this version
    value        text NOT NULL,
    private      bytea, -- what no event may show
    PRIMARY KEY (kind, namespace, name)
);

CREATE VIEW annals.events AS
SELECT position, source, index, time, topic, type, key, namespace,
       coalesce(filter_keys, '{}') AS filter_keys,
       coalesce(clean, payload)::jsonb AS payload,
       ord, epoch, recorded_at, system, actor,
       array_prepend(key, filter_keys) AS keys,
       payload AS payload_text,
       encode(hash, 'hex') AS hash
FROM annals.log;

COMMENT ON VIEW annals.events IS 'One row an event. Order by position, ord.';
COMMENT ON COLUMN annals.events.position IS 'The batch''s place in the log: 1, 2, 3, in commit order over all sources.';
COMMENT ON COLUMN annals.events.source IS 'Where the batch came from.';
COMMENT ON COLUMN annals.events.index IS 'The source''s own number. It has holes and repeats.';
COMMENT ON COLUMN annals.events.time IS 'When it happened, if the producer said so, else when it was recorded.';
COMMENT ON COLUMN annals.events.topic IS 'The kind of object, such as Job.';
COMMENT ON COLUMN annals.events.type IS 'What happened, such as JobRegistered.';
COMMENT ON COLUMN annals.events.key IS 'The object''s name or id.';
COMMENT ON COLUMN annals.events.namespace IS 'Empty for events that have none.';
COMMENT ON COLUMN annals.events.filter_keys IS 'Names of related objects.';
COMMENT ON COLUMN annals.events.payload IS 'Cast from text at each reference. What jsonb cannot hold is replaced: see payload_text.';
COMMENT ON COLUMN annals.events.ord IS 'The event''s place in its batch, from 0.';
COMMENT ON COLUMN annals.events.epoch IS 'Rises when the source''s numbering restarts.';
COMMENT ON COLUMN annals.events.recorded_at IS 'When the batch was stored. It never falls.';
COMMENT ON COLUMN annals.events.system IS 'True if the server wrote the batch itself.';
COMMENT ON COLUMN annals.events.actor IS 'The token behind the batch, if any.';
COMMENT ON COLUMN annals.events.keys IS 'key and filter_keys together. Indexed: keys && ARRAY[''web''].';
COMMENT ON COLUMN annals.events.payload_text IS 'The payload exactly as it was sent.';
COMMENT ON COLUMN annals.events.hash IS 'The batch''s link in the hash chain, in hex.';
