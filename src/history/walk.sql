-- The next objects of the topic $1 after the key, source, namespace and family $2 to $5, in that order: at most $6.
-- Each step is one descent of the index, which skips all other versions of the object before.
-- $7 is the highest key, $8 the source, $9 the namespace, $10 the family, and $11 and $12 are the position and time.
--
-- This is a format string: walk.rs fills in the names in braces.
WITH RECURSIVE walk (step, key, source, namespace, family, position, ord, index, time, epoch, deleted) AS (
    SELECT 0, $2::text COLLATE "C", $3::text COLLATE "C", $4::text COLLATE "C", $5::text,
           0::bigint, 0, 0::bigint, NULL::timestamptz, 0, false
    UNION ALL
    SELECT step + 1, next.* FROM walk, LATERAL (
        SELECT key, source, namespace, family, position, ord, index, time, epoch, deleted FROM annals.projected_versions
        WHERE topic = $1 {conditions} AND (key, source, annals.namespace_key(namespace), family)
            > (walk.key, walk.source, annals.namespace_key(walk.namespace), walk.family)
        ORDER BY key, source, annals.namespace_key(namespace), family, position DESC, ord DESC LIMIT 1
    ) next
    WHERE step < $6
)
SELECT $1::text AS topic, walk.key, walk.source, walk.namespace, walk.family,
       v.position, v.ord, v.index, v.time, v.epoch, v.deleted, step = $6 AS is_last_step
FROM walk LEFT JOIN LATERAL ({version}) v ON true
-- Most lists have no use for deleted objects, which may be most, except to go on after one.
WHERE step > 0 AND (NOT walk.deleted OR {with_deleted} OR step = $6) ORDER BY step
