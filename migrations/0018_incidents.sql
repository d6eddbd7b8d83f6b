-- The projection `changes`: what somebody did, what went wrong, and how each object was doing.
-- A uuid here is a digest of a source and a name. An object's `lineage` is itself and then its owners.

-- `dated` is when the event says that something happened. `time` is the same, unless an audit log knows better.

-- What was asked of each object. It has a row each time that this changes, and one for when it was first seen.
CREATE TABLE annals.projected_intents (
    position bigint, ord integer, object uuid NOT NULL, time timestamptz NOT NULL, dated timestamptz NOT NULL,
    source text COLLATE "C" NOT NULL, epoch integer NOT NULL,
    label text NOT NULL, lineage text NOT NULL, present boolean NOT NULL, digest uuid NOT NULL,
    fields text, -- null if the object is gone, or too large
    demand real[] NOT NULL, -- the processor and the memory that it asks for
    memo text NOT NULL, ties text NOT NULL,
    tags uuid[] NOT NULL, -- under which `why` finds it from the other end of a tie
    PRIMARY KEY (position, ord)
);
CREATE INDEX ON annals.projected_intents (object, position, ord);
CREATE INDEX ON annals.projected_intents USING gin (tags) WHERE tags <> '{}';

CREATE TABLE annals.projected_changes (
    position bigint, ord integer, object uuid NOT NULL, time timestamptz NOT NULL, dated timestamptz NOT NULL,
    recorded_at timestamptz NOT NULL,
    source text COLLATE "C" NOT NULL, epoch integer NOT NULL, index bigint NOT NULL, type text NOT NULL,
    family text NOT NULL, topic text COLLATE "C" NOT NULL, namespace text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL,
    label text NOT NULL, names text[] NOT NULL, -- its key and label, its owners' keys, and its aliases
    action text NOT NULL, summary text NOT NULL, edits jsonb NOT NULL, growth real[] NOT NULL,

    -- Who did it, by the object's own word.
    token uuid, token_id text, manager text,
    -- Who did it, by an audit log. The request is looked for under `revision`, and at `address` in a window of time.
    address uuid, collection uuid, revision uuid, window_start timestamptz, window_end timestamptz, clue jsonb,
    agent text, actor text, evidence text, impersonator text, program text,

    -- Whether it follows from another change. That one has `scope` among these `causes`, and reaches far enough.
    origin text NOT NULL, root uuid NOT NULL, root_name text NOT NULL,
    sequence bigint, causes uuid[] NOT NULL, born timestamptz, scope uuid, reaches_until timestamptz,
    cause uuid, cause_name text,
    PRIMARY KEY (position, ord)
);

CREATE FUNCTION annals.is_folded(origin text, agent text, cause uuid) RETURNS boolean
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE agent WHEN 'controller' THEN true
                      WHEN 'person' THEN origin = 'step' AND cause IS NOT NULL
                      ELSE origin = 'echo' OR cause IS NOT NULL END
$$;

CREATE INDEX ON annals.projected_changes (time, position, ord);
CREATE INDEX ON annals.projected_changes (time, position, ord) WHERE NOT annals.is_folded(origin, agent, cause);
CREATE INDEX ON annals.projected_changes (object, time);
CREATE INDEX ON annals.projected_changes ((coalesce(cause, root)), time);
CREATE INDEX ON annals.projected_changes (revision) WHERE revision IS NOT NULL;
CREATE INDEX ON annals.projected_changes (address, window_end) WHERE address IS NOT NULL;
CREATE INDEX ON annals.projected_changes (collection, window_end) WHERE collection IS NOT NULL;
CREATE INDEX ON annals.projected_changes (scope, reaches_until) WHERE scope IS NOT NULL;
CREATE INDEX ON annals.projected_changes USING gin (causes) WITH (fastupdate = off) WHERE causes <> '{}';

-- The successful writes in an audit log. `source` is that of the objects.
CREATE TABLE annals.projected_requests (
    position bigint, ord integer, source text COLLATE "C" NOT NULL,
    address uuid NOT NULL, revision uuid, received timestamptz NOT NULL, request jsonb NOT NULL,
    PRIMARY KEY (position, ord)
);
CREATE INDEX ON annals.projected_requests (address, received);
CREATE INDEX ON annals.projected_requests (revision, received) WHERE revision IS NOT NULL;
CREATE INDEX ON annals.projected_requests (source, received);

-- The last name of each token. It outlasts the token, as its changes do.
CREATE TABLE annals.projected_tokens (token uuid PRIMARY KEY, position bigint NOT NULL, name text NOT NULL);

-- How far the recording of each kind has come.
CREATE TABLE annals.projected_listings (kind uuid PRIMARY KEY, position bigint NOT NULL, listing jsonb NOT NULL);

-- How each object was doing. `memory` is what the next row is worked out from. A row without a state is not drawn.
CREATE TABLE annals.projected_states (
    position bigint, ord integer, object uuid, source text COLLATE "C" NOT NULL, epoch integer NOT NULL,
    topic text COLLATE "C" NOT NULL, namespace text COLLATE "C" NOT NULL,
    label text NOT NULL, lineage text NOT NULL, lineage_ids uuid[] NOT NULL, root uuid NOT NULL, host uuid,
    since timestamptz NOT NULL, until timestamptz, state text, tone text NOT NULL, memory text NOT NULL,
    PRIMARY KEY (object, position, ord)
);
CREATE INDEX ON annals.projected_states USING gist (tstzrange(since, until, '[]')) WHERE state IS NOT NULL;
CREATE INDEX ON annals.projected_states (root, (coalesce(until, 'infinity'))) WHERE state IS NOT NULL;

-- One row for each time that one part of one object was in trouble, with its repeats.
CREATE TABLE annals.projected_problems (
    id uuid PRIMARY KEY, position bigint NOT NULL, object uuid NOT NULL, source text COLLATE "C" NOT NULL,
    topic text COLLATE "C" NOT NULL, namespace text COLLATE "C" NOT NULL,
    label text NOT NULL, lineage text NOT NULL, lineage_ids uuid[] NOT NULL, root uuid NOT NULL,
    kind text NOT NULL, cause text NOT NULL, count bigint NOT NULL,
    since timestamptz NOT NULL, until timestamptz,
    resumed timestamptz NOT NULL -- when it last began again after a pause
);
CREATE INDEX ON annals.projected_problems ((coalesce(until, 'infinity')));
CREATE INDEX ON annals.projected_problems (root, (coalesce(until, 'infinity')));

CREATE VIEW annals.changes AS
SELECT c.time, c.source, c.topic, c.namespace, c.key, c.label, c.action,
       coalesce(c.actor, nullif(t.name, ''), c.token_id, c.manager, '') AS actor,
       CASE WHEN c.evidence IS NOT NULL THEN c.evidence WHEN c.token IS NOT NULL THEN 'exact'
            WHEN c.manager IS NOT NULL THEN 'field_manager' ELSE 'none' END AS evidence,
       coalesce(c.impersonator, '') AS impersonator, coalesce(c.manager, c.program, '') AS program,
       c.summary, c.edits AS changes, c.position, c.ord
FROM annals.projected_changes c LEFT JOIN annals.projected_tokens t USING (token)
WHERE NOT annals.is_folded(c.origin, c.agent, c.cause);

COMMENT ON VIEW annals.changes IS 'One row for each thing that somebody did, as annals changes lists them.';
COMMENT ON COLUMN annals.changes.time IS 'When it was recorded, or when it happened if that is known to be over 5 s earlier.';
COMMENT ON COLUMN annals.changes.source IS 'The recorded cluster, or local for annals itself.';
COMMENT ON COLUMN annals.changes.topic IS 'The kind of object.';
COMMENT ON COLUMN annals.changes.namespace IS 'Empty for an object that has none.';
COMMENT ON COLUMN annals.changes.key IS 'The object''s name or id.';
COMMENT ON COLUMN annals.changes.label IS 'What people call the object, such as a node''s name.';
COMMENT ON COLUMN annals.changes.action IS 'create, update, scale, delete and so on.';
COMMENT ON COLUMN annals.changes.actor IS 'A user or a token''s name, or by the evidence field_manager a program. Empty if it is not known.';
COMMENT ON COLUMN annals.changes.evidence IS 'How the actor is known: exact, name_and_time, field_manager or none.';
COMMENT ON COLUMN annals.changes.impersonator IS 'The user who acted as the actor, if that was impersonated. Else empty.';
COMMENT ON COLUMN annals.changes.program IS 'What the client called itself, such as kubectl-edit. It may be empty.';
COMMENT ON COLUMN annals.changes.summary IS 'One line for people.';
COMMENT ON COLUMN annals.changes.changes IS 'The fields that differ: a list of Path, Before, After, Text and Lines.';
COMMENT ON COLUMN annals.changes.position IS 'The batch that this row was taken from: see events.';
COMMENT ON COLUMN annals.changes.ord IS 'The place of its event in that batch.';
