-- Stores the events in $1 as one pack for each source and topic.
INSERT INTO annals.projected_packs
SELECT pack.* FROM jsonb_to_recordset($1::jsonb) it (source text, topic text, events annals.packed_event[]),
     annals.pack(it.source, it.topic, it.events) pack
