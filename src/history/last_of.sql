-- The last version of each object whose source, topic, namespace, key and family are in $1 to $5, up to the position
-- $6 and the time $7. Unless they are null, `deleted` must be $8, and the index below $9.
SELECT number, v.*
FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[])
     WITH ORDINALITY wanted (source, topic, namespace, key, family, number),
LATERAL (
    SELECT position, ord, index, time, epoch, deleted FROM annals.projected_versions
    WHERE topic = wanted.topic AND key = wanted.key AND source = wanted.source AND family = wanted.family
      AND annals.namespace_key(namespace) = annals.namespace_key(wanted.namespace)
      AND position <= $6 AND time <= coalesce($7::timestamptz, 'infinity')
      AND coalesce(deleted = $8, true) AND coalesce(index < $9, true)
    ORDER BY position DESC, ord DESC LIMIT 1
) v
ORDER BY number
