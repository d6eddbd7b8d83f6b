-- Packs: about a hundred events of one source and topic in one row. Similar events compress well together, and their
-- payloads are cast to jsonb only once. With them, the views can reach further back than the log's rows.

-- The views are pruned only up to here. Null means up to the floor, and then `pruned_until` holds for them too.
ALTER TABLE annals.meta ADD COLUMN views_floor bigint CHECK (views_floor >= 0);
-- While that is not null: the latest time among the epoch's batches at or below it.
ALTER TABLE annals.epochs ADD COLUMN views_pruned_until timestamptz;

-- The head of the log when it began to read. Until it has come that far, it is filling.
ALTER TABLE annals.projections ADD COLUMN goal bigint NOT NULL DEFAULT 0;

-- One array of these is read faster than one array a column, since Postgres unnests even the arrays that a query
-- does not use.
CREATE TYPE annals.packed_event AS (
    position bigint, index bigint, time timestamptz, recorded_at timestamptz, ord integer, epoch integer, system boolean,
    payload jsonb, -- null for JSON's null
    type text COLLATE "C", key text COLLATE "C", namespace text COLLATE "C", actor text COLLATE "C",
    filter_keys text[] COLLATE "C",
    exact text -- the payload as it was sent, if jsonb would refuse that
);

CREATE TABLE annals.projected_packs (
    position    bigint NOT NULL, -- of its first event
    recorded_at timestamptz NOT NULL, -- of that too
    event_count integer NOT NULL,
    bytes       integer NOT NULL, -- before compression
    is_full     boolean NOT NULL,
    positions   int8range NOT NULL,
    times       tstzrange NOT NULL,
    source      text COLLATE "C" NOT NULL,
    topic       text COLLATE "C" NOT NULL,
    places      bigint[] NOT NULL, -- tell whether it may hold an event, without unpacking it
    events      annals.packed_event[] NOT NULL
) PARTITION BY LIST (is_full);
DO $$
BEGIN
    ALTER TABLE annals.projected_packs ALTER events SET COMPRESSION lz4, ALTER places SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL; -- this Postgres was built without lz4, and uses pglz
END $$;
ALTER TABLE annals.projected_packs ALTER places SET STORAGE MAIN;

-- Open packs are soon merged into full ones. Kept apart, their dead rows leave no holes among those.
CREATE TABLE annals.packs_full PARTITION OF annals.projected_packs FOR VALUES IN (true);
CREATE TABLE annals.packs_open PARTITION OF annals.projected_packs FOR VALUES IN (false);
CREATE INDEX ON annals.projected_packs USING gist (positions);
CREATE INDEX ON annals.projected_packs USING gist (times);
CREATE INDEX ON annals.projected_packs (recorded_at);
CREATE INDEX ON annals.projected_packs (source, position);
CREATE INDEX ON annals.projected_packs (topic, source);

CREATE FUNCTION annals.fills_pack(events bigint, bytes bigint) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT events >= 100 OR bytes >= 256 * 1024
$$;

-- Two events may have the same.
CREATE FUNCTION annals.place("position" bigint, ord integer) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT $1 # (ord::bigint << 40)
$$;

-- The pack of these events, or no row if there are none.
CREATE FUNCTION annals.pack(source text, topic text, events annals.packed_event[]) RETURNS SETOF annals.projected_packs
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN QUERY
    SELECT min((e).position), min((e).recorded_at), cardinality(events), pg_column_size(events),
           annals.fills_pack(cardinality(events), pg_column_size(events)),
           int8range(min((e).position), max((e).position), '[]'), tstzrange(min((e).time), max((e).time), '[]'),
           source COLLATE "C", topic COLLATE "C", array_agg(annals.place((e).position, (e).ord)), events
    FROM (SELECT unnest(events) AS e) unpacked HAVING count(*) > 0;
END $$;

-- The next two are all that the log knows of packs. The planner inlines them. Their rows have no hashes, and their
-- payloads are equal as JSON to those that were sent.

CREATE FUNCTION annals.packed_event("position" bigint, ord integer) RETURNS SETOF annals.log LANGUAGE sql STABLE AS $$
    SELECT (e).position, (e).index, (e).time, (e).recorded_at, (e).ord, (e).epoch, (e).system, source, topic,
           (e).type, (e).key, (e).namespace, (e).actor, ''::bytea, ''::bytea, NULL::bytea, (e).filter_keys,
           coalesce((e).exact, (e).payload::text, 'null'), NULL::text
    FROM (SELECT source, topic, unnest(events) AS e FROM annals.projected_packs
          WHERE positions @> $1 AND annals.place($1, $2) = ANY (places)) unpacked
    WHERE (e).position = $1 AND (e).ord = $2
$$;

-- Those at these positions, except in the packs that have none of these times. It gives no payloads.
CREATE FUNCTION annals.packed_events(positions int8range, times tstzrange)
RETURNS TABLE ("position" bigint, "time" timestamptz, recorded_at timestamptz, source text, epoch integer, topic text,
               type text, key text, namespace text, filter_keys text[]) LANGUAGE sql STABLE AS $$
    SELECT (e).position, (e).time, (e).recorded_at, source, (e).epoch, topic, (e).type, (e).key, (e).namespace, (e).filter_keys
    FROM (SELECT source, topic, unnest(events) AS e FROM annals.projected_packs p
          WHERE p.positions && $1 AND p.times && $2) unpacked
    WHERE $1 @> (e).position
$$;

-- The packs and their cursor change in one transaction, so every snapshot has each event exactly once.
CREATE VIEW annals.all_events AS
SELECT (e).position, source, (e).index, (e).time, topic, (e).type, (e).key, (e).namespace,
       coalesce((e).filter_keys, '{}') AS filter_keys, coalesce((e).payload, 'null') AS payload,
       (e).ord, (e).epoch, (e).recorded_at, (e).system, (e).actor, array_prepend((e).key, (e).filter_keys) AS keys,
       times AS pack_times
FROM (SELECT source, topic, times, unnest(events) AS e FROM annals.projected_packs) unpacked
UNION ALL
SELECT position, source, index, time, topic, type, key, namespace,
       coalesce(filter_keys, '{}'), coalesce(clean, payload)::jsonb,
       ord, epoch, recorded_at, system, actor, array_prepend(key, filter_keys),
       tstzrange(time, time, '[]')
FROM annals.log
WHERE position > (SELECT greatest(floor, (SELECT position FROM annals.projections WHERE name = 'packs' AND NOT rebuilding))
                  FROM annals.meta)
  -- Between two unknown bounds the planner expects few rows, and so takes the primary key.
  AND position <= (SELECT 9223372036854775807);

COMMENT ON VIEW annals.all_events IS 'One row an event, also those that have left the view events. Fast for questions on payloads.';
DO $$
DECLARE
    it record;
BEGIN
    FOR it IN
        SELECT attname, col_description(attrelid, attnum) AS comment FROM pg_attribute
        WHERE attrelid = 'annals.events'::regclass AND attnum > 0 AND attname NOT IN ('payload_text', 'hash')
    LOOP
        EXECUTE format('COMMENT ON COLUMN annals.all_events.%I IS %L', it.attname, it.comment);
    END LOOP;
END $$;
COMMENT ON COLUMN annals.all_events.time IS 'When it happened. A condition on it still reads every pack: use events_between.';
COMMENT ON COLUMN annals.all_events.payload IS 'What jsonb cannot hold is replaced, as in events.';
COMMENT ON COLUMN annals.all_events.keys IS 'key and filter_keys together. Only in events is it indexed.';
COMMENT ON COLUMN annals.all_events.pack_times IS 'The times of the events that are stored with it, by which events_between skips packs.';

-- Always true. It raises a warning if events from `since` on may be gone: none is taken to be later than its recording.
CREATE FUNCTION annals.warn_if_pruned(since timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone bigint := coalesce((SELECT start FROM annals.projections WHERE name = 'packs' AND NOT rebuilding),
                            (SELECT floor FROM annals.meta));
    until timestamptz := (
        SELECT least(max(CASE WHEN gone <= views_floor THEN views_pruned_until ELSE pruned_until END),
                     (SELECT min(recorded_at) FROM annals.projected_packs))
        FROM annals.epochs, annals.meta);
BEGIN
    IF gone > 0 AND coalesce(since <= until, true) THEN
        RAISE WARNING 'events up to position % (%) are missing here, since they are pruned', gone, until;
    END IF;
    RETURN true;
END $$;

-- The planner inlines it, so that a query's other conditions reach the packs too.
CREATE FUNCTION annals.events_between(since timestamptz, until timestamptz) RETURNS SETOF annals.all_events
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT e.* FROM annals.all_events e
    WHERE e.pack_times && tstzrange(CASE WHEN since > until THEN until ELSE since END, until)
      AND e.time >= coalesce(since, '-infinity') AND e.time < coalesce(until, 'infinity')
      AND (SELECT annals.warn_if_pruned(since))
$$;
COMMENT ON FUNCTION annals.events_between IS 'The rows of all_events from since to before until. Either may be null.';
