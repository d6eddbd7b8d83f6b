-- Stores the versions in $1 that are new. A stop, a scale and a revert keep the SubmitTime of an earlier version, so
-- they get their event's time. With no earlier version to compare with, so does one that its event has made.
INSERT INTO annals.projected_job_versions
SELECT source, namespace, job_id, epoch, create_index, version, position,
       CASE WHEN stop IS NOT TRUE AND coalesce(submitted_at > before, version = 0 OR NOT is_made_here)
            THEN coalesce(submitted_at, time) ELSE time END,
       stop, greatest(submitted_at, before)
FROM (
    SELECT it.*, greatest(stored.last_submitted_at, max(it.submitted_at) OVER earlier) AS before
    FROM json_to_recordset($1::json) it (
        source text, namespace text, job_id text, epoch integer, create_index bigint, version bigint, position bigint,
        time timestamptz, stop boolean, submitted_at timestamptz, is_made_here boolean
    )
    LEFT JOIN LATERAL (
        SELECT last_submitted_at FROM annals.projected_job_versions
        WHERE source = it.source AND namespace = it.namespace AND job_id = it.job_id AND epoch = it.epoch
          AND create_index = it.create_index AND version < it.version
        ORDER BY version DESC LIMIT 1
    ) stored ON true
    WINDOW earlier AS (
        PARTITION BY source, namespace, job_id, epoch, create_index ORDER BY version
        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    )
) versions
ON CONFLICT DO NOTHING
