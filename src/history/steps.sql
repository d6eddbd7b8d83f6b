-- A page of the versions of an object, and of any related objects, each with the version before it.
-- $1 to $5 are the object's source, topic, namespace, key and family. The page starts after position $6 and
-- ord $7, keeps the times from $8 to before $9, and has at most $10 rows. It ends with the row that fills its bytes.
--
-- This is a format string: steps.rs fills in the names in braces.
WITH objects (topic, namespace, key, family) AS (
    SELECT $2::text COLLATE "C", $3::text COLLATE "C", $4::text COLLATE "C", $5::text
    {union_related}
), page AS (
    SELECT v.* FROM objects, LATERAL (
        SELECT * FROM annals.projected_versions
        WHERE topic = objects.topic AND key = objects.key AND source = $1 AND family = objects.family
          AND annals.namespace_key(namespace) = annals.namespace_key(objects.namespace) AND (position, ord) > ($6, $7)
          AND time >= coalesce($8::timestamptz, '-infinity') AND time < coalesce($9::timestamptz, 'infinity')
        -- A planner that expects fewer versions than the limit would read and sort them all. So it is not told the limit.
        ORDER BY position, ord LIMIT (SELECT $10)
    ) v
    ORDER BY position, ord LIMIT $10
), pairs AS (
    SELECT {columns}, v.ord, last.deleted AS was_deleted, b.topic AS before_topic, b.type AS before_type,
           CASE WHEN size.bytes <= {compared_bytes} THEN b.payload END AS before_payload,
           size.bytes, sum(size.bytes) OVER so_far AS total_bytes, row_number() OVER so_far AS number
    FROM page v
    JOIN {event_e}
    LEFT JOIN LATERAL (
        SELECT position, ord, deleted FROM annals.projected_versions
        WHERE topic = v.topic AND key = v.key AND source = v.source AND family = v.family
          AND annals.namespace_key(namespace) = annals.namespace_key(v.namespace) AND (position, ord) < (v.position, v.ord)
        ORDER BY position DESC, ord DESC LIMIT 1
    ) last ON true
    LEFT JOIN {event_b}
    CROSS JOIN LATERAL (SELECT octet_length(e.payload) + coalesce(octet_length(b.payload), 0)) size (bytes)
    WINDOW so_far AS (ORDER BY v.position, v.ord, v.topic ROWS UNBOUNDED PRECEDING)
)
SELECT *, number = $10 OR total_bytes >= {page_bytes} AS fills_page FROM pairs
WHERE total_bytes - bytes < {page_bytes} ORDER BY number
