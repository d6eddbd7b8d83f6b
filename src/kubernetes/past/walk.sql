-- The next objects of the source $1, topic $2 and family $3 after the namespace $4 and key $5, in Kubernetes's order: at
-- most $6. Each has its last version up to the position $7 and the time $8, and takes one descent of the index.
--
-- This is a format string: list.rs fills in the condition in braces, which says what follows an object.
WITH RECURSIVE walk (step, place, namespace, key, position, ord, index, time, epoch, deleted) AS (
    SELECT 0, coalesce(annals.namespace_key($4) || '/', '') COLLATE "C", ''::text COLLATE "C", $5::text COLLATE "C",
           0::bigint, 0, 0::bigint, NULL::timestamptz, 0, false
    UNION ALL
    SELECT step + 1, next.* FROM walk, LATERAL (
        SELECT annals.namespace_key(namespace) || '/', namespace, key, position, ord, index, time, epoch, deleted
        FROM annals.projected_versions
        WHERE family LIKE 'kubernetes%' AND source = $1 AND topic = $2 AND family = $3 AND {follows}
          AND position <= $7 AND time <= coalesce($8::timestamptz, 'infinity')
        ORDER BY annals.namespace_key(namespace) || '/', key, position DESC, ord DESC LIMIT 1
    ) next
    WHERE step < $6
)
SELECT namespace, key, position, ord, index, time, epoch, deleted FROM walk WHERE step > 0 ORDER BY step
