-- Marks the objects whose last version is followed by one of the deletions in $1. Each is looked up by its key, and then
-- updated by its address: the planner cannot count the deletions, and might join them in quadratic time.
--
-- This is a format string: rows.rs fills in the name in braces.
UPDATE annals.projected_{table} it SET deleted_at = least(deleted_at, gone.time)
FROM (
    SELECT found.ctid AS address, min(d.time) AS time
    FROM json_to_recordset($1::json) d (source text, namespace text, id text, position bigint, time timestamptz)
    JOIN LATERAL (
        SELECT ctid, position FROM annals.projected_{table}
        WHERE source = d.source AND namespace = d.namespace AND id = d.id LIMIT 1
    ) found ON d.position >= found.position
    GROUP BY found.ctid
) gone
WHERE it.ctid = gone.address
