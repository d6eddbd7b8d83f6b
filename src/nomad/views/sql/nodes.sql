INSERT INTO annals.projected_nodes SELECT * FROM json_populate_recordset(NULL::annals.projected_nodes, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, epoch, modify_index, updated_at, deleted_at,
    name, datacenter, node_pool, node_class, status, eligibility, draining, version, cpu_mhz, memory_mb
) = ROW (excluded.*)
