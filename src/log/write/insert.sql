-- One array a column. COPY would be a little faster, but no timeout frees the lock of a server that
-- freezes inside it. In the select list, unnest hands rows over without first storing them all.
INSERT INTO annals.log (
    position, index, time, recorded_at, ord, epoch, system, source, actor, prev_hash, hash, digest,
    topic, type, key, namespace, filter_keys, payload, clean
)
SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
       unnest($9), unnest($10), unnest($11), unnest($12),
       unnest($13), unnest($14), unnest($15), unnest($16), unnest($17)::text[], unnest($18), unnest($19)
