-- API groups, and the kinds whose recording has ended.

-- The group as far as it is part of an object's identity: empty for Kubernetes's own groups without a dot, and for
-- the second name of Events. In projected_versions it follows the family, as in kubernetes/cert-manager.io.
CREATE FUNCTION annals.kubernetes_group(api_version text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN strpos(split_part(api_version, '/', 1), '.') > 0 AND length(split_part(api_version, '/', 1)) <= 253
                     AND api_version COLLATE "C" ~ '^[a-z0-9.-]+/' AND split_part(api_version, '/', 1) <> 'events.k8s.io'
                THEN split_part(api_version, '/', 1) ELSE '' END
$$;

-- What the last RecordingStarted or RecordingEnded of each kind said.
CREATE TABLE annals.projected_kubernetes_kinds (
    source text COLLATE "C", kind text COLLATE "C", api_group text COLLATE "C",
    position bigint NOT NULL, ended_at timestamptz,
    PRIMARY KEY (source, kind, api_group)
);

CREATE OR REPLACE VIEW annals.kubernetes_objects AS
SELECT it.source, it.epoch, api_version, it.kind, namespace, name, uid, labels, owner_kind, owner_name, node,
       CASE WHEN reset.time IS NOT NULL THEN 'terminated' WHEN ended.source IS NOT NULL THEN 'unknown' ELSE status END AS status,
       CASE WHEN reset.time IS NOT NULL THEN 'deleted' WHEN ended.source IS NOT NULL THEN 'its kind is no longer recorded'
            ELSE message END AS message,
       created_at, updated_at, coalesce(deleted_at, reset.time) AS deleted_at, it.position
FROM annals.projected_kubernetes_objects it
LEFT JOIN (SELECT source, epoch, min(time) AS time FROM annals.projected_gaps WHERE type = 'SourceReset' GROUP BY source, epoch) reset
    ON (reset.source, reset.epoch - 1) = (it.source, it.epoch)
LEFT JOIN annals.projected_kubernetes_kinds ended
    ON (ended.source, ended.kind) = (it.source, it.kind) AND ended.api_group = annals.kubernetes_group(it.api_version)
    AND ended.ended_at IS NOT NULL AND it.deleted_at IS NULL;

COMMENT ON COLUMN annals.kubernetes_objects.status IS
    'As annals describe shows it: active, waiting, running, error and so on. It is unknown once its kind is no longer recorded.';
