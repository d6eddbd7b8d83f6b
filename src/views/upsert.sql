-- A round's statements, in order. Each takes its rows in $1, and ends with a semicolon and a newline.

INSERT INTO annals.projected_versions SELECT * FROM json_populate_recordset(NULL::annals.projected_versions, $1::json);

-- A job is gone if it was deregistered, and was neither updated by the same command nor gone already.
INSERT INTO annals.projected_versions
SELECT purge.* FROM json_populate_recordset(NULL::annals.projected_versions, $1::json) purge
JOIN LATERAL (
    SELECT deleted, epoch, index FROM annals.projected_versions
    WHERE topic = purge.topic AND key = purge.key AND position <= purge.position
      AND source = purge.source AND namespace = purge.namespace AND family = purge.family
    ORDER BY position DESC LIMIT 1
) last ON NOT last.deleted AND (last.epoch, last.index) <> (purge.epoch, purge.index);

INSERT INTO annals.projected_jobs SELECT * FROM json_populate_recordset(NULL::annals.projected_jobs, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, epoch, modify_index, updated_at, deleted_at, inferred,
    name, type, status, stop, version, stable, priority, parent_id, node_pool, datacenters, meta, submitted_at
) = ROW (excluded.*);

INSERT INTO annals.projected_allocations AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_allocations, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET
    position = excluded.position, epoch = excluded.epoch, modify_index = excluded.modify_index,
    updated_at = excluded.updated_at, deleted_at = NULL, name = excluded.name, job_id = excluded.job_id,
    task_group = excluded.task_group, node_id = excluded.node_id, node_name = excluded.node_name,
    evaluation_id = excluded.evaluation_id, deployment_id = excluded.deployment_id, previous_id = excluded.previous_id,
    desired_status = excluded.desired_status, client_status = excluded.client_status,
    client_description = excluded.client_description, restarts = excluded.restarts, cpu_mhz = excluded.cpu_mhz,
    memory_mb = excluded.memory_mb, created_at = excluded.created_at, started_at = least(old.started_at, excluded.started_at),
    finished_at = CASE WHEN excluded.finished_at IS NOT NULL THEN least(old.finished_at, excluded.finished_at) END;

INSERT INTO annals.projected_nodes SELECT * FROM json_populate_recordset(NULL::annals.projected_nodes, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, epoch, modify_index, updated_at, deleted_at,
    name, datacenter, node_pool, node_class, status, eligibility, draining, version, cpu_mhz, memory_mb
) = ROW (excluded.*);

INSERT INTO annals.projected_deployments AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_deployments, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET
    position = excluded.position, updated_at = excluded.updated_at, job_id = excluded.job_id,
    job_version = excluded.job_version, status = excluded.status, status_description = excluded.status_description,
    desired = excluded.desired, placed = excluded.placed, healthy = excluded.healthy, unhealthy = excluded.unhealthy,
    started_at = least(old.started_at, excluded.started_at),
    finished_at = CASE WHEN excluded.finished_at IS NOT NULL THEN least(old.finished_at, excluded.finished_at) END;

INSERT INTO annals.projected_evaluations SELECT * FROM json_populate_recordset(NULL::annals.projected_evaluations, $1::json)
ON CONFLICT (source, namespace, id) DO UPDATE SET (
    source, namespace, id, position, updated_at, job_id, type, triggered_by, status, status_description, node_id,
    deployment_id, failed_task_groups, exhausted, created_at
) = ROW (excluded.*);

-- Marks the objects whose last version is followed by a deletion that the first two statements kept.
WITH deletions AS (
    SELECT v.* FROM json_populate_recordset(NULL::annals.projected_versions, $1::json) offered
    JOIN annals.projected_versions v USING (topic, key, position, ord, source, namespace)
), jobs AS (
    UPDATE annals.projected_jobs it SET (deleted_at, inferred) = (
        SELECT least(it.deleted_at, min(time)), coalesce(it.inferred, true) AND bool_and(inferred) FROM deletions d
        WHERE topic = 'Job' AND (d.source, d.namespace, d.key) = (it.source, it.namespace, it.id) AND d.position >= it.position
    )
    FROM deletions d
    WHERE topic = 'Job' AND (d.source, d.namespace, d.key) = (it.source, it.namespace, it.id) AND d.position >= it.position
), allocations AS (
    UPDATE annals.projected_allocations it SET deleted_at = least(deleted_at, time) FROM deletions d
    WHERE topic = 'Allocation' AND (d.source, d.namespace, d.key) = (it.source, it.namespace, it.id) AND d.position >= it.position
)
UPDATE annals.projected_nodes it SET deleted_at = least(deleted_at, time) FROM deletions d
WHERE topic = 'Node' AND (d.source, d.namespace, d.key) = (it.source, it.namespace, it.id) AND d.position >= it.position;

INSERT INTO annals.projected_job_versions SELECT * FROM json_populate_recordset(NULL::annals.projected_job_versions, $1::json)
ON CONFLICT DO NOTHING;

INSERT INTO annals.projected_task_events SELECT * FROM json_populate_recordset(NULL::annals.projected_task_events, $1::json)
ON CONFLICT DO NOTHING;

INSERT INTO annals.projected_config_changes SELECT * FROM json_populate_recordset(NULL::annals.projected_config_changes, $1::json);

INSERT INTO annals.projected_gaps SELECT * FROM json_populate_recordset(NULL::annals.projected_gaps, $1::json);

INSERT INTO annals.projected_kubernetes_objects SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_objects, $1::json)
ON CONFLICT (source, epoch, uid) DO UPDATE SET (
    source, epoch, uid, position, ord, resource_version, api_version, kind, namespace, name, related,
    labels, owner_kind, owner_name, node, status, message, created_at, updated_at, deleted_at
) = ROW (excluded.*);

-- Captures may be imported in any order, and a count never falls.
INSERT INTO annals.projected_kubernetes_events AS old SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_events, $1::json)
ON CONFLICT (source, epoch, uid) DO UPDATE SET (
    source, epoch, uid, position, resource_version, namespace, name, related, type, reason, message, reporter, node,
    object_kind, object_name, object_uid, count, first_time, last_time
) = ROW (excluded.*) WHERE excluded.count >= old.count;

INSERT INTO annals.projected_kubernetes_restarts SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_restarts, $1::json)
ON CONFLICT DO NOTHING;
