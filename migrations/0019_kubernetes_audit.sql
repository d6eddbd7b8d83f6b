-- The projection of Kubernetes's audit events. Their bodies stay in the log. Each has a batch to itself.
CREATE TABLE annals.projected_kubernetes_audit (
    position bigint PRIMARY KEY, time timestamptz NOT NULL, received_at timestamptz NOT NULL,
    code integer, dry_run boolean NOT NULL, source text COLLATE "C" NOT NULL,
    username text NOT NULL, groups text[] NOT NULL, impersonated_user text, impersonated_groups text[],
    source_ips text[] NOT NULL, user_agent text NOT NULL, verb text NOT NULL,
    api_group text COLLATE "C" NOT NULL, resource text COLLATE "C" NOT NULL, subresource text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL,
    request_uri text NOT NULL, level text NOT NULL, stage text NOT NULL, audit_id text NOT NULL
);
CREATE INDEX projected_kubernetes_audit_time ON annals.projected_kubernetes_audit (time);
CREATE INDEX projected_kubernetes_audit_name ON annals.projected_kubernetes_audit (name, time);

CREATE VIEW annals.kubernetes_audit AS
SELECT source, time, username, groups, impersonated_user, impersonated_groups, source_ips, user_agent,
       verb, api_group, resource, subresource, namespace, name, code, dry_run, request_uri,
       received_at, level, stage, audit_id, position
FROM annals.projected_kubernetes_audit;

COMMENT ON VIEW annals.kubernetes_audit IS 'One row for each logged stage of a request to a Kubernetes API server.';
COMMENT ON COLUMN annals.kubernetes_audit.source IS 'The cluster, such as prod. In events, the source is prod:audit.';
COMMENT ON COLUMN annals.kubernetes_audit.time IS 'When the request reached this stage, by the API server''s clock. Order by this.';
COMMENT ON COLUMN annals.kubernetes_audit.username IS 'Who was authenticated.';
COMMENT ON COLUMN annals.kubernetes_audit.groups IS 'The groups of that user.';
COMMENT ON COLUMN annals.kubernetes_audit.impersonated_user IS 'Whom that user acted as, as with kubectl --as. Else null.';
COMMENT ON COLUMN annals.kubernetes_audit.impersonated_groups IS 'The groups of the impersonated user. Else null.';
COMMENT ON COLUMN annals.kubernetes_audit.source_ips IS 'The client''s address, then those of any proxies. A client can forge all but the last.';
COMMENT ON COLUMN annals.kubernetes_audit.user_agent IS 'The program, as it names itself.';
COMMENT ON COLUMN annals.kubernetes_audit.verb IS 'Such as create, update, patch, delete or deletecollection.';
COMMENT ON COLUMN annals.kubernetes_audit.api_group IS 'Such as apps. Empty for the core group.';
COMMENT ON COLUMN annals.kubernetes_audit.resource IS 'Such as deployments. Empty for a URL such as /healthz.';
COMMENT ON COLUMN annals.kubernetes_audit.subresource IS 'Such as scale, eviction or exec. Empty for the object itself.';
COMMENT ON COLUMN annals.kubernetes_audit.namespace IS 'Empty for an object of the whole cluster.';
COMMENT ON COLUMN annals.kubernetes_audit.name IS 'The object''s name. Empty for a collection, and for a generated name below the level RequestResponse.';
COMMENT ON COLUMN annals.kubernetes_audit.code IS 'The HTTP status of the answer. Null at the stage RequestReceived.';
COMMENT ON COLUMN annals.kubernetes_audit.dry_run IS 'Whether it is known to be a dry run. That of a deletion may not show at the level Metadata.';
COMMENT ON COLUMN annals.kubernetes_audit.request_uri IS 'The path and query, with the arguments of a command redacted.';
COMMENT ON COLUMN annals.kubernetes_audit.received_at IS 'When the API server received the request.';
COMMENT ON COLUMN annals.kubernetes_audit.level IS 'Metadata, Request or RequestResponse: which bodies the payload in events has.';
COMMENT ON COLUMN annals.kubernetes_audit.stage IS 'RequestReceived, ResponseStarted, ResponseComplete or Panic.';
COMMENT ON COLUMN annals.kubernetes_audit.audit_id IS 'The same for all stages of a request. A client can choose it.';
COMMENT ON COLUMN annals.kubernetes_audit.position IS 'The batch that this row was taken from: see events.';
