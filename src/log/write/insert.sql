-- One array a column. COPY would be a little faster, but no timeout frees the lock of a server that
-- freezes inside it. In the select list, unnest hands rows over without first storing them all.
INSERT INTO annals.log (
    position, index, time, recorded_at, ord, epoch, system, source, actor, prev_hash, hash, digest,
    topic, type, key, namespace, filter_keys, payload, clean
)
SELECT unnest($1::bigint[]), unnest($2::bigint[]), unnest($3::timestamptz[]), unnest($4::timestamptz[]),
       unnest($5::int[]), unnest($6::int[]), unnest($7::bool[]), unnest($8::text[]), unnest($9::text[]),
       unnest($10::bytea[]), unnest($11::bytea[]), unnest($12::bytea[]),
       unnest($13::text[]), unnest($14::text[]), unnest($15::text[]), unnest($16::text[]),
       unnest($17::text[])::text[], unnest($18::text[]), unnest($19::text[])
-- A writer that only assumed the head ($20) inserts nothing unless that is still the newest batch.
WHERE NOT $20
   OR (SELECT hash FROM annals.log WHERE position >= $21 ORDER BY position DESC LIMIT 1) IS NOT DISTINCT FROM $22
