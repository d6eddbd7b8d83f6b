INSERT INTO annals.projected_allocations AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_allocations, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET
    position = excluded.position, epoch = excluded.epoch, modify_index = excluded.modify_index,
    updated_at = excluded.updated_at, deleted_at = NULL, name = excluded.name, job_id = excluded.job_id,
    task_group = excluded.task_group, node_id = excluded.node_id, node_name = excluded.node_name,
    evaluation_id = excluded.evaluation_id, deployment_id = excluded.deployment_id, previous_id = excluded.previous_id,
    desired_status = excluded.desired_status, client_status = excluded.client_status,
    client_description = excluded.client_description, restarts = excluded.restarts, cpu_mhz = excluded.cpu_mhz,
    memory_mb = excluded.memory_mb, created_at = excluded.created_at, started_at = least(old.started_at, excluded.started_at),
    finished_at = CASE WHEN excluded.finished_at IS NOT NULL THEN least(old.finished_at, excluded.finished_at) END
