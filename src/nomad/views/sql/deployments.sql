INSERT INTO annals.projected_deployments AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_deployments, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET
    position = excluded.position, updated_at = excluded.updated_at, job_id = excluded.job_id,
    job_version = excluded.job_version, status = excluded.status, status_description = excluded.status_description,
    desired = excluded.desired, placed = excluded.placed, healthy = excluded.healthy, unhealthy = excluded.unhealthy,
    started_at = least(old.started_at, excluded.started_at),
    finished_at = CASE WHEN excluded.finished_at IS NOT NULL THEN least(old.finished_at, excluded.finished_at) END
