-- Small typed tables, projected from the log by one cursor, and the views that users read them through.
-- Nothing here is original: with the tables emptied and the cursor at 0, the leader fills them again.

CREATE TABLE annals.projection (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    position  bigint NOT NULL DEFAULT 0, -- every batch up to here is in the tables
    hash      bytea NOT NULL DEFAULT decode(repeat('00', 32), 'hex')
);
INSERT INTO annals.projection DEFAULT VALUES;

-- One row for each event that has a key: which object it is a version of. The content stays in the log.
CREATE TABLE annals.projected_versions (
    position  bigint NOT NULL,
    index     bigint NOT NULL,
    time      timestamptz NOT NULL,
    ord       integer NOT NULL,
    epoch     integer NOT NULL,
    deleted   boolean NOT NULL,
    inferred  boolean NOT NULL, -- a job's deletion, known only from its last evaluation
    source    text COLLATE "C" NOT NULL,
    topic     text COLLATE "C" NOT NULL, -- the object's, which is not the event's if annals wrote that
    namespace text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL
);
-- With the source and namespace too, long names would not fit an entry.
CREATE INDEX projected_versions_object ON annals.projected_versions (topic, key, position, ord);

-- The next five hold each object's last version, and the position of that.

CREATE TABLE annals.projected_jobs (
    source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C",
    position bigint NOT NULL, epoch integer NOT NULL, modify_index bigint,
    updated_at timestamptz NOT NULL, deleted_at timestamptz, inferred boolean,
    name text, type text, status text, stop boolean, version bigint, stable boolean, priority integer,
    parent_id text, node_pool text, datacenters text[], meta jsonb, submitted_at timestamptz,
    PRIMARY KEY (source, namespace, id)
);

CREATE TABLE annals.projected_allocations (
    source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C",
    position bigint NOT NULL, epoch integer NOT NULL, modify_index bigint,
    updated_at timestamptz NOT NULL, deleted_at timestamptz,
    name text, job_id text, task_group text, node_id text, node_name text, evaluation_id text, deployment_id text,
    previous_id text, desired_status text, client_status text, client_description text,
    restarts bigint, cpu_mhz bigint, memory_mb bigint,
    created_at timestamptz, started_at timestamptz, finished_at timestamptz,
    PRIMARY KEY (source, namespace, id)
);

CREATE TABLE annals.projected_nodes (
    source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C",
    position bigint NOT NULL, epoch integer NOT NULL, modify_index bigint,
    updated_at timestamptz NOT NULL, deleted_at timestamptz,
    name text, datacenter text, node_pool text, node_class text, status text, eligibility text, draining boolean,
    version text, cpu_mhz bigint, memory_mb bigint,
    PRIMARY KEY (source, namespace, id)
);

CREATE TABLE annals.projected_deployments (
    source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C",
    position bigint NOT NULL, updated_at timestamptz NOT NULL,
    job_id text, job_version bigint, status text, status_description text,
    desired bigint, placed bigint, healthy bigint, unhealthy bigint,
    started_at timestamptz, finished_at timestamptz,
    PRIMARY KEY (source, namespace, id)
);

CREATE TABLE annals.projected_evaluations (
    source text COLLATE "C", namespace text COLLATE "C", id text COLLATE "C",
    position bigint NOT NULL, updated_at timestamptz NOT NULL,
    job_id text, type text, triggered_by text, status text, status_description text, node_id text, deployment_id text,
    failed_task_groups text[], exhausted text[], created_at timestamptz,
    PRIMARY KEY (source, namespace, id)
);

-- The rest only grow.

CREATE TABLE annals.projected_job_versions (
    source text COLLATE "C", namespace text COLLATE "C", job_id text COLLATE "C",
    epoch integer, create_index bigint, version bigint,
    position bigint NOT NULL, time timestamptz NOT NULL, stop boolean,
    PRIMARY KEY (source, namespace, job_id, epoch, create_index, version)
);

CREATE TABLE annals.projected_task_events (
    source text COLLATE "C", allocation_id text COLLATE "C", task text COLLATE "C", time_ns bigint, type text COLLATE "C",
    position bigint NOT NULL, time timestamptz NOT NULL,
    namespace text, job_id text, task_group text, node_id text, node_name text,
    message text, exit_code bigint, signal bigint, oom_killed boolean NOT NULL, fails_task boolean NOT NULL,
    PRIMARY KEY (source, allocation_id, task, time_ns, type)
);

CREATE TABLE annals.projected_config_changes (
    position bigint, ord integer, source text NOT NULL, index bigint NOT NULL, time timestamptz NOT NULL,
    config text NOT NULL, type text NOT NULL, actor text NOT NULL, fields text[] NOT NULL, before jsonb, after jsonb,
    PRIMARY KEY (position, ord)
);

CREATE TABLE annals.projected_gaps (
    position bigint, ord integer, source text NOT NULL, epoch integer NOT NULL, time timestamptz NOT NULL,
    type text NOT NULL, from_index bigint, to_index bigint, since timestamptz, reason text,
    PRIMARY KEY (position, ord)
);

CREATE VIEW annals.jobs AS
SELECT source, namespace, id, name, type, status, stop, version, stable, priority, parent_id, node_pool, datacenters,
       meta, submitted_at, updated_at, deleted_at, position
FROM annals.projected_jobs;

CREATE VIEW annals.job_versions AS
SELECT source, namespace, job_id, version, stop, time, position FROM annals.projected_job_versions;

CREATE VIEW annals.allocations AS
SELECT source, namespace, id, name, job_id, task_group, node_id, node_name, evaluation_id, deployment_id, previous_id,
       desired_status, client_status, client_description, restarts, cpu_mhz, memory_mb,
       created_at, started_at, finished_at, updated_at, deleted_at, position
FROM annals.projected_allocations;

CREATE VIEW annals.task_events AS
SELECT source, namespace, job_id, task_group, allocation_id, task, node_id, node_name, time, type, message,
       exit_code, signal, oom_killed, fails_task, position
FROM annals.projected_task_events;

CREATE VIEW annals.deployments AS
SELECT source, namespace, id, job_id, job_version, status, status_description, desired, placed, healthy, unhealthy,
       started_at, finished_at, finished_at - started_at AS duration, updated_at, position
FROM annals.projected_deployments;

CREATE VIEW annals.evaluations AS
SELECT source, namespace, id, job_id, type, triggered_by, status, status_description, node_id, deployment_id,
       failed_task_groups, exhausted, created_at, updated_at, position
FROM annals.projected_evaluations;

CREATE VIEW annals.nodes AS
SELECT source, id, name, datacenter, node_pool, node_class, status, eligibility, draining, version, cpu_mhz, memory_mb,
       updated_at, deleted_at, position
FROM annals.projected_nodes;

CREATE VIEW annals.config_changes AS
SELECT source, time, config, type, fields, before, after, actor, index, position FROM annals.projected_config_changes;

CREATE VIEW annals.gaps AS
SELECT source, epoch, type, from_index, to_index, since, time, reason, position FROM annals.projected_gaps;

COMMENT ON VIEW annals.jobs IS 'One row a Nomad job, as last seen.';
COMMENT ON VIEW annals.job_versions IS 'One row for each version of a Nomad job that was seen.';
COMMENT ON VIEW annals.allocations IS 'One row a Nomad allocation, as last seen.';
COMMENT ON VIEW annals.task_events IS 'One row for each thing that happened to a Nomad task.';
COMMENT ON VIEW annals.deployments IS 'One row a Nomad deployment, as last seen.';
COMMENT ON VIEW annals.evaluations IS 'One row a Nomad evaluation, as last seen.';
COMMENT ON VIEW annals.nodes IS 'One row a Nomad client node, as last seen.';
COMMENT ON VIEW annals.config_changes IS 'One row a change of an operator configuration.';
COMMENT ON VIEW annals.gaps IS 'One row for each place where a recording may be incomplete.';

-- A comment for the view * holds wherever the column has none of its own.
DO $$
DECLARE
    it record;
BEGIN
    FOR it IN
        SELECT DISTINCT ON (table_name, column_name) table_name, column_name, comment
        FROM information_schema.columns
        JOIN (VALUES
            ('*', 'source', 'The followed cluster, or the source that was imported into.'),
            ('*', 'namespace', 'The job''s namespace.'),
            ('*', 'id', 'Nomad''s ID, which is the key of its events.'),
            ('*', 'name', 'Nomad''s name for it.'),
            ('*', 'position', 'The batch that this row was taken from: see events.'),
            ('*', 'updated_at', 'The time of its last event.'),
            ('*', 'deleted_at', 'When it was found to be purged or collected. Null while it exists.'),
            ('*', 'created_at', 'When Nomad created it.'),
            ('*', 'job_id', 'See jobs.id.'),
            ('*', 'task_group', 'The group within the job.'),
            ('*', 'node_id', 'See nodes.id.'),
            ('*', 'node_name', 'See nodes.name.'),
            ('*', 'node_pool', 'Its node pool.'),
            ('*', 'deployment_id', 'See deployments.id. Null outside a deployment.'),
            ('*', 'status_description', 'The status in Nomad''s words.'),
            ('*', 'stop', 'True if the job was told to stop.'),
            ('*', 'version', 'Rises from 0 with each change of the job''s specification.'),
            ('jobs', 'type', 'service, batch, system or sysbatch.'),
            ('jobs', 'status', 'pending, running or dead.'),
            ('jobs', 'stable', 'True once this version has been deployed in good health.'),
            ('jobs', 'priority', 'Higher is scheduled first.'),
            ('jobs', 'parent_id', 'The periodic or parameterized job that launched it, if any.'),
            ('jobs', 'datacenters', 'Where it may run.'),
            ('jobs', 'meta', 'Its meta block.'),
            ('jobs', 'submitted_at', 'When this version was submitted.'),
            ('job_versions', 'time', 'When it was submitted, or for a stop when that was first seen.'),
            ('allocations', 'evaluation_id', 'See evaluations.id.'),
            ('allocations', 'previous_id', 'The allocation that it replaces, if any.'),
            ('allocations', 'desired_status', 'run, stop or evict.'),
            ('allocations', 'client_status', 'pending, running, complete, failed, lost or unknown.'),
            ('allocations', 'client_description', 'The client status in Nomad''s words.'),
            ('allocations', 'restarts', 'The restarts of all its tasks.'),
            ('allocations', 'cpu_mhz', 'The CPU reserved for all its tasks.'),
            ('allocations', 'memory_mb', 'The memory reserved for all its tasks.'),
            ('allocations', 'started_at', 'When its first task first started. Null if none has.'),
            ('allocations', 'finished_at', 'When it completed, failed or was lost. Null until then.'),
            ('task_events', 'allocation_id', 'See allocations.id.'),
            ('task_events', 'task', 'The task''s name.'),
            ('task_events', 'time', 'When it happened, by the node''s clock.'),
            ('task_events', 'type', 'Started, Terminated, Restarting, Killed, Driver Failure and so on.'),
            ('task_events', 'message', 'As nomad alloc status shows it.'),
            ('task_events', 'exit_code', 'Null but for Terminated.'),
            ('task_events', 'signal', 'The signal that ended the task, if any.'),
            ('task_events', 'oom_killed', 'True if it was killed for lack of memory.'),
            ('task_events', 'fails_task', 'True if the task failed for good with this.'),
            ('deployments', 'job_version', 'The version that it rolls out.'),
            ('deployments', 'status', 'running, successful, failed, cancelled, paused and so on.'),
            ('deployments', 'desired', 'The allocations wanted, over all groups.'),
            ('deployments', 'placed', 'The allocations placed.'),
            ('deployments', 'healthy', 'The allocations found healthy.'),
            ('deployments', 'unhealthy', 'The allocations found unhealthy.'),
            ('deployments', 'started_at', 'The time of its first event. Null if that was not recorded.'),
            ('deployments', 'finished_at', 'When it succeeded, failed or was cancelled. Null until then.'),
            ('deployments', 'duration', 'From started_at to finished_at.'),
            ('evaluations', 'type', 'The scheduler: service, batch, system or sysbatch.'),
            ('evaluations', 'triggered_by', 'job-register, node-update, alloc-failure and so on.'),
            ('evaluations', 'status', 'pending, blocked, complete, failed or canceled.'),
            ('evaluations', 'node_id', 'The node that triggered it, if one did.'),
            ('evaluations', 'failed_task_groups', 'The groups that it could not place.'),
            ('evaluations', 'exhausted', 'What ran out for those groups, such as memory.'),
            ('nodes', 'datacenter', 'Its datacenter.'),
            ('nodes', 'node_class', 'Its class, if any.'),
            ('nodes', 'status', 'initializing, ready, down or disconnected.'),
            ('nodes', 'eligibility', 'eligible or ineligible for new allocations.'),
            ('nodes', 'draining', 'True during a drain.'),
            ('nodes', 'version', 'Its version of Nomad.'),
            ('nodes', 'cpu_mhz', 'All of its CPU.'),
            ('nodes', 'memory_mb', 'All of its memory.'),
            ('config_changes', 'time', 'When the change was noticed.'),
            ('config_changes', 'config', 'scheduler, autopilot or raft.'),
            ('config_changes', 'type', 'The event''s type.'),
            ('config_changes', 'fields', 'The paths of the fields that differ.'),
            ('config_changes', 'before', 'The whole configuration before.'),
            ('config_changes', 'after', 'The whole configuration after.'),
            ('config_changes', 'actor', 'The token behind the change. Empty for a followed cluster.'),
            ('config_changes', 'index', 'The source''s index when it was noticed.'),
            ('gaps', 'epoch', 'The source''s epoch. For SourceReset, the new one.'),
            ('gaps', 'type', 'PossibleGap, FrameLost or SourceReset.'),
            ('gaps', 'from_index', 'The first index at which events may be missing. For SourceReset, in the old epoch.'),
            ('gaps', 'to_index', 'The last such index. Null for SourceReset.'),
            ('gaps', 'since', 'The time of the last frame before.'),
            ('gaps', 'time', 'When the recording went on.'),
            ('gaps', 'reason', 'Why, in words.')
        ) comments (view, name, comment) ON name = column_name AND view IN ('*', table_name)
        WHERE table_schema = 'annals' AND table_name IN ('jobs', 'job_versions', 'allocations', 'task_events',
            'deployments', 'evaluations', 'nodes', 'config_changes', 'gaps')
        ORDER BY table_name, column_name, view = '*'
    LOOP
        EXECUTE format('COMMENT ON COLUMN annals.%I.%I IS %L', it.table_name, it.column_name, it.comment);
    END LOOP;
END $$;
