-- The columns of `kubectl get`. They have a table of their own, because a leader of release 0.1.0 could not write
-- projected_kubernetes_objects with one more column. A row counts only while it has its object's position.
CREATE TABLE annals.projected_kubernetes_columns (
    source text COLLATE "C", epoch integer, uid text COLLATE "C",
    position bigint NOT NULL, cells jsonb NOT NULL,
    PRIMARY KEY (source, epoch, uid)
);

CREATE OR REPLACE VIEW annals.kubernetes_objects AS
SELECT it.source, it.epoch, api_version, it.kind, namespace, name, it.uid, labels, owner_kind, owner_name, node,
       CASE WHEN reset.time IS NOT NULL THEN 'terminated' WHEN ended.source IS NOT NULL THEN 'unknown' ELSE status END AS status,
       CASE WHEN reset.time IS NOT NULL THEN 'deleted' WHEN ended.source IS NOT NULL THEN 'its kind is no longer recorded'
            ELSE message END AS message,
       created_at, updated_at, coalesce(deleted_at, reset.time) AS deleted_at, it.position,
       columns.cells ->> 'Status' AS kubectl_status, columns.cells AS kubectl
FROM annals.projected_kubernetes_objects it
LEFT JOIN (SELECT source, epoch, min(time) AS time FROM annals.projected_gaps WHERE type = 'SourceReset' GROUP BY source, epoch) reset
    ON (reset.source, reset.epoch - 1) = (it.source, it.epoch)
LEFT JOIN annals.projected_kubernetes_kinds ended
    ON (ended.source, ended.kind) = (it.source, it.kind) AND ended.api_group = annals.kubernetes_group(it.api_version)
    AND ended.ended_at IS NOT NULL AND it.deleted_at IS NULL
LEFT JOIN annals.projected_kubernetes_columns columns
    ON (columns.source, columns.epoch, columns.uid, columns.position) = (it.source, it.epoch, it.uid, it.position)
    AND it.deleted_at IS NULL AND reset.time IS NULL AND ended.source IS NULL;

COMMENT ON COLUMN annals.kubernetes_objects.kubectl_status IS
    'The STATUS of kubectl get, such as CrashLoopBackOff. Null if its kind has none, or it is gone.';
COMMENT ON COLUMN annals.kubernetes_objects.kubectl IS
    'The columns of kubectl get as texts, such as {"Ready": "1/2", "Restarts": "9"}. Null if annals knows none for its kind, or it is gone.';

-- A projection that has read nothing needs no rebuild.
UPDATE annals.projections SET version = 2 WHERE name = 'kubernetes' AND position = 0 AND NOT rebuilding;
