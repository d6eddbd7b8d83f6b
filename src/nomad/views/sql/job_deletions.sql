-- Does for jobs what deletions.sql does for other objects. A deletion that is only inferred does not count if the same
-- command also updated the job, which was then only stopped.
UPDATE annals.projected_jobs it
SET deleted_at = least(deleted_at, gone.time), inferred = coalesce(it.inferred, true) AND gone.inferred
FROM (
    SELECT found.ctid AS address, min(d.time) AS time, bool_and(d.inferred) AS inferred
    FROM json_to_recordset($1::json) d (
        source text, namespace text, id text, position bigint, epoch integer, index bigint, time timestamptz, inferred boolean
    )
    JOIN LATERAL (
        SELECT ctid, position, epoch, modify_index FROM annals.projected_jobs
        WHERE source = d.source AND namespace = d.namespace AND id = d.id LIMIT 1
    ) found ON CASE
        WHEN d.inferred THEN d.position > found.position AND (d.epoch, d.index) IS DISTINCT FROM (found.epoch, found.modify_index)
        ELSE d.position >= found.position END
    GROUP BY found.ctid
) gone
WHERE it.ctid = gone.address
