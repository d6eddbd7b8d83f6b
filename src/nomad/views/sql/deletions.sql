-- Marks the objects whose last version is followed by one of the deletions in $1. One that is only inferred does not
-- count if the same command also updated the job, which was then only stopped.
WITH deletions AS (
    SELECT * FROM json_to_recordset($1::json) AS (
        source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C", topic text,
        position bigint, epoch integer, index bigint, time timestamptz, inferred boolean
    )
), gone_jobs AS (
    SELECT source, namespace, id, min(d.time) AS time, bool_and(d.inferred) AS inferred
    FROM deletions d JOIN annals.projected_jobs it USING (source, namespace, id)
    WHERE topic = 'Job' AND CASE
        WHEN d.inferred THEN d.position > it.position AND (d.epoch, d.index) IS DISTINCT FROM (it.epoch, it.modify_index)
        ELSE d.position >= it.position END
    GROUP BY source, namespace, id
), jobs AS (
    UPDATE annals.projected_jobs it SET deleted_at = least(deleted_at, d.time), inferred = coalesce(it.inferred, true) AND d.inferred
    FROM gone_jobs d WHERE (d.source, d.namespace, d.id) = (it.source, it.namespace, it.id)
), gone_allocations AS (
    SELECT source, namespace, id, min(d.time) AS time
    FROM deletions d JOIN annals.projected_allocations it USING (source, namespace, id)
    WHERE topic = 'Allocation' AND d.position >= it.position GROUP BY source, namespace, id
), allocations AS (
    UPDATE annals.projected_allocations it SET deleted_at = least(deleted_at, d.time)
    FROM gone_allocations d WHERE (d.source, d.namespace, d.id) = (it.source, it.namespace, it.id)
), gone_nodes AS (
    SELECT source, namespace, id, min(d.time) AS time
    FROM deletions d JOIN annals.projected_nodes it USING (source, namespace, id)
    WHERE topic = 'Node' AND d.position >= it.position GROUP BY source, namespace, id
)
UPDATE annals.projected_nodes it SET deleted_at = least(deleted_at, d.time)
FROM gone_nodes d WHERE (d.source, d.namespace, d.id) = (it.source, it.namespace, it.id)
