-- One version of each kind that the source $1 has ever had, or with $2 of each kind in each namespace: at most $3.
-- Each step is one descent of the index. No namespace of a real cluster sorts after the tilde.
WITH RECURSIVE walk (step, topic, family, place, namespace, key, position, ord, index, time, epoch, deleted) AS (
    SELECT 0, ''::text COLLATE "C", ''::text, ''::text COLLATE "C", ''::text COLLATE "C", ''::text COLLATE "C",
           0::bigint, 0, 0::bigint, NULL::timestamptz, 0, false
    UNION ALL
    SELECT step + 1, next.* FROM walk, LATERAL (
        SELECT topic, family, annals.namespace_key(namespace) || '/', namespace, key, position, ord, index, time, epoch, deleted
        FROM annals.projected_versions
        WHERE family LIKE 'kubernetes%' AND source = $1 AND (topic, family, annals.namespace_key(namespace) || '/')
            > (walk.topic, walk.family, CASE WHEN $2 THEN walk.place ELSE greatest(walk.place, '~') END)
        ORDER BY 1, 2, 3 LIMIT 1
    ) next
    WHERE step < $3
)
SELECT topic, family, namespace, key, position, ord, index, time, epoch, deleted FROM walk WHERE step > 0
