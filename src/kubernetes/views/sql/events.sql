-- Captures may be imported in any order, and a count never falls.
INSERT INTO annals.projected_kubernetes_events AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_events, $1::json)
ON CONFLICT (source, epoch, uid) DO UPDATE SET (
    source, epoch, uid, position, resource_version, namespace, name, related, type, reason, message, reporter, node,
    object_kind, object_name, object_uid, count, first_time, last_time
) = ROW (excluded.*) WHERE excluded.count >= old.count
