-- What names the object $4 among its filter keys, and what belongs to the objects that it owns, such as the Pods
-- of a CronJob's Jobs. The Events about all of those count too.
(
    WITH near AS (
        SELECT * FROM annals.projected_kubernetes_objects WHERE source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)
    ), owned AS (
        SELECT uid, kind, namespace, name FROM near WHERE owner_kind = $2 AND owner_name = $4
    ), far AS (
        SELECT it.* FROM annals.projected_kubernetes_objects it
        WHERE source = $1 AND (owner_kind, namespace, owner_name) IN (SELECT kind, namespace, name FROM owned)
    )
    SELECT kind, namespace, name, annals.kubernetes_group(api_version) FROM (TABLE near UNION ALL TABLE far) objects
    UNION
    SELECT 'Event', namespace, name, '' FROM annals.projected_kubernetes_events
    WHERE source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)
    UNION
    SELECT 'Event', namespace, name, '' FROM annals.projected_kubernetes_events
    WHERE source = $1 AND object_uid IN (SELECT uid FROM owned UNION ALL SELECT uid FROM far)
)
