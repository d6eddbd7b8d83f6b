INSERT INTO annals.projected_kubernetes_objects SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_objects, $1::json)
ON CONFLICT (source, epoch, uid) DO UPDATE SET (
    source, epoch, uid, position, ord, resource_version, api_version, kind, namespace, name, related,
    labels, owner_kind, owner_name, node, status, message, created_at, updated_at, deleted_at
) = ROW (excluded.*)
