INSERT INTO annals.projected_jobs SELECT * FROM json_populate_recordset(NULL::annals.projected_jobs, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, epoch, modify_index, updated_at, deleted_at, inferred,
    name, type, status, stop, version, stable, priority, parent_id, node_pool, datacenters, meta, submitted_at
) = ROW (excluded.*)
