-- The projections of Kubernetes's objects. Like the others, they hold nothing original.

-- Nomad, Kubernetes and annals's own resources may each have a Job of one name, even in one source.
ALTER TABLE annals.projected_versions ADD COLUMN family text NOT NULL DEFAULT 'plain';

-- Each object's last version. Events are in the next table.
CREATE TABLE annals.projected_kubernetes_objects (
    source text COLLATE "C", epoch integer, uid text COLLATE "C",
    position bigint NOT NULL, ord integer NOT NULL, resource_version text NOT NULL,
    api_version text COLLATE "C" NOT NULL, kind text COLLATE "C" NOT NULL,
    namespace text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, related text[] COLLATE "C" NOT NULL,
    labels jsonb NOT NULL, owner_kind text, owner_name text, node text, status text NOT NULL, message text,
    created_at timestamptz, updated_at timestamptz NOT NULL, deleted_at timestamptz,
    PRIMARY KEY (source, epoch, uid)
);
CREATE INDEX projected_kubernetes_objects_live ON annals.projected_kubernetes_objects (source, epoch, kind, uid)
    WHERE deleted_at IS NULL;

CREATE TABLE annals.projected_kubernetes_events (
    source text COLLATE "C", epoch integer, uid text COLLATE "C",
    position bigint NOT NULL, resource_version text NOT NULL,
    namespace text COLLATE "C" NOT NULL, name text COLLATE "C" NOT NULL, related text[] COLLATE "C" NOT NULL,
    type text NOT NULL, reason text NOT NULL, message text NOT NULL, reporter text NOT NULL, node text,
    object_kind text NOT NULL, object_name text COLLATE "C" NOT NULL, object_uid text NOT NULL,
    count integer NOT NULL, first_time timestamptz NOT NULL, last_time timestamptz NOT NULL,
    PRIMARY KEY (source, epoch, uid)
);
CREATE INDEX projected_kubernetes_events_object ON annals.projected_kubernetes_events (object_name);

-- One row for each value of a container's restartCount that was seen, above 0.
CREATE TABLE annals.projected_kubernetes_restarts (
    source text COLLATE "C", pod_uid text COLLATE "C", container text COLLATE "C", restart_count integer,
    position bigint NOT NULL, time timestamptz NOT NULL, namespace text NOT NULL, pod text NOT NULL,
    workload text, node text, reason text, exit_code integer,
    PRIMARY KEY (source, pod_uid, container, restart_count)
);

CREATE VIEW annals.kubernetes_objects AS
SELECT it.source, it.epoch, api_version, kind, namespace, name, uid, labels, owner_kind, owner_name, node,
       CASE WHEN reset.time IS NULL THEN status ELSE 'terminated' END AS status,
       CASE WHEN reset.time IS NULL THEN message ELSE 'deleted' END AS message,
       created_at, updated_at, coalesce(deleted_at, reset.time) AS deleted_at, position
FROM annals.projected_kubernetes_objects it
LEFT JOIN (SELECT source, epoch, min(time) AS time FROM annals.projected_gaps WHERE type = 'SourceReset' GROUP BY source, epoch) reset
    ON (reset.source, reset.epoch) = (it.source, it.epoch + 1);

CREATE VIEW annals.kubernetes_events AS
SELECT source, namespace, name, uid, type, reason, message, count, first_time, last_time,
       object_kind, object_name, object_uid, related, reporter, node, position
FROM annals.projected_kubernetes_events;

CREATE VIEW annals.pod_restarts AS
SELECT source, namespace, pod, pod_uid, workload, container, node, time, reason, exit_code,
       restart_count - coalesce((
           SELECT max(restart_count) FROM annals.projected_kubernetes_restarts
           WHERE (source, pod_uid, container) = (it.source, it.pod_uid, it.container) AND restart_count < it.restart_count
       ), 0) AS restarts,
       restart_count, position
FROM annals.projected_kubernetes_restarts it;

COMMENT ON VIEW annals.kubernetes_objects IS 'One row an object of Kubernetes''s other than an Event, as last seen.';
COMMENT ON VIEW annals.kubernetes_events IS 'One row a Kubernetes Event, with all its repeats. Sum count; do not count rows.';
COMMENT ON VIEW annals.pod_restarts IS 'One row each time a container''s restartCount was seen to rise. Sum restarts.';

-- A comment for the view * holds wherever the column has none of its own.
DO $$
DECLARE
    it record;
BEGIN
    FOR it IN
        SELECT DISTINCT ON (table_name, column_name) table_name, column_name, comment
        FROM information_schema.columns
        JOIN (VALUES
            ('*', 'source', 'The recorded cluster, or the source that was imported into.'),
            ('*', 'namespace', 'Empty for an object of the whole cluster.'),
            ('*', 'name', 'Its metadata.name, which is the key of its events.'),
            ('*', 'uid', 'Tells it from other objects of the same name.'),
            ('*', 'position', 'The batch that this row was taken from: see events.'),
            ('*', 'node', 'The node that it is on, if any.'),
            ('kubernetes_objects', 'epoch', 'The source''s epoch. Objects of an earlier one went with their cluster.'),
            ('kubernetes_objects', 'api_version', 'Such as apps/v1.'),
            ('kubernetes_objects', 'kind', 'Such as Pod, which is the topic of its events.'),
            ('kubernetes_objects', 'labels', 'Its labels, as an object.'),
            ('kubernetes_objects', 'owner_kind', 'The kind of its first owner, if any.'),
            ('kubernetes_objects', 'owner_name', 'The name of that owner.'),
            ('kubernetes_objects', 'status', 'As annals describe shows it: active, waiting, running, error and so on.'),
            ('kubernetes_objects', 'message', 'Why it has that status.'),
            ('kubernetes_objects', 'created_at', 'When Kubernetes created it.'),
            ('kubernetes_objects', 'updated_at', 'When its last version was recorded.'),
            ('kubernetes_objects', 'deleted_at', 'When it, or its cluster, was found to be gone. Null while it exists.'),
            ('kubernetes_events', 'type', 'Normal or Warning.'),
            ('kubernetes_events', 'reason', 'Such as BackOff or FailedScheduling.'),
            ('kubernetes_events', 'message', 'Of its last repeat.'),
            ('kubernetes_events', 'count', 'How often it happened, in either style of Event. Senders throttle, so this is the least.'),
            ('kubernetes_events', 'first_time', 'When it first happened.'),
            ('kubernetes_events', 'last_time', 'When it last happened.'),
            ('kubernetes_events', 'object_kind', 'The kind of the object that it is about.'),
            ('kubernetes_events', 'object_name', 'The name of that object.'),
            ('kubernetes_events', 'object_uid', 'See kubernetes_objects.uid.'),
            ('kubernetes_events', 'related', 'Its filter keys, among them the workload: ''web'' = ANY (related).'),
            ('kubernetes_events', 'reporter', 'The component that sent it.'),
            ('kubernetes_events', 'node', 'The node that sent it, if one did.'),
            ('pod_restarts', 'pod', 'The Pod''s name.'),
            ('pod_restarts', 'pod_uid', 'See kubernetes_objects.uid.'),
            ('pod_restarts', 'workload', 'The Pod''s Deployment, or else its first owner.'),
            ('pod_restarts', 'container', 'The container''s name. Init containers count too.'),
            ('pod_restarts', 'time', 'When the container ended, or if the Pod does not say, when this was recorded.'),
            ('pod_restarts', 'reason', 'Why it ended, such as OOMKilled or Error.'),
            ('pod_restarts', 'exit_code', 'With which it ended.'),
            ('pod_restarts', 'restarts', 'How many restarts this row stands for: more than 1 if some were not seen singly.'),
            ('pod_restarts', 'restart_count', 'All of the container''s restarts so far.')
        ) comments (view, name, comment) ON name = column_name AND view IN ('*', table_name)
        WHERE table_schema = 'annals' AND table_name IN ('kubernetes_objects', 'kubernetes_events', 'pod_restarts')
        ORDER BY table_name, column_name, view = '*'
    LOOP
        EXECUTE format('COMMENT ON COLUMN annals.%I.%I IS %L', it.table_name, it.column_name, it.comment);
    END LOOP;
END $$;
