-- A page of the versions of an object, and of any related objects, each with the version before it.
-- $1 to $5 are the object's source, topic, namespace, key and family. The page starts after position $6 and
-- ord $7, keeps the times from $8 to before $9, and has at most $10 rows.
--
-- This is a format string: steps.rs fills in the names in braces.
WITH objects (topic, namespace, key) AS (
    SELECT $2::text COLLATE "C", $3::text COLLATE "C", $4::text COLLATE "C"
    {union_related}
), page AS (
    SELECT * FROM objects JOIN annals.projected_versions USING (topic, namespace, key)
    WHERE source = $1 AND family = $5 AND position >= $6 AND (position, ord) > ($6, $7)
      AND time >= coalesce($8::timestamptz, '-infinity') AND time < coalesce($9::timestamptz, 'infinity')
    ORDER BY position, ord LIMIT $10
)
SELECT {columns}, v.ord, last.deleted AS was_deleted,
       b.topic AS before_topic, b.type AS before_type, b.payload AS before_payload
FROM page v
JOIN {event_e}
LEFT JOIN LATERAL (
    SELECT position, ord, deleted FROM annals.projected_versions
    WHERE topic = v.topic AND key = v.key AND source = v.source AND namespace = v.namespace AND family = v.family
      AND position <= v.position AND (position, ord) < (v.position, v.ord)
    ORDER BY position DESC, ord DESC LIMIT 1
) last ON true
LEFT JOIN {event_b}
ORDER BY v.position, v.ord, v.topic
