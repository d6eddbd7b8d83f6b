INSERT INTO annals.projected_evaluations SELECT * FROM json_populate_recordset(NULL::annals.projected_evaluations, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, updated_at, job_id, type, triggered_by, status, status_description, node_id,
    deployment_id, failed_task_groups, exhausted, created_at
) = ROW (excluded.*)
