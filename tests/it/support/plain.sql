-- The cookbook's views, worked out at each query from a plain jsonb table. They share nothing with
-- the projections, and each computes only the columns that a query uses.
CREATE SCHEMA plain;
CREATE TABLE plain.events (
    id bigserial PRIMARY KEY, source text, index bigint, time timestamptz, topic text, type text,
    key text COLLATE "C", namespace text COLLATE "C", payload jsonb
);
INSERT INTO plain.events (source, index, time, topic, type, key, namespace, payload)
SELECT source, index, time, topic, type, key, namespace, payload FROM annals.events ORDER BY position, ord;
CREATE INDEX ON plain.events (topic);

CREATE FUNCTION plain.nanos(value jsonb) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN timestamptz 'epoch' + value::bigint / 1000 * interval '1 microsecond';
CREATE FUNCTION plain.rfc3339(value text) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN regexp_replace(nullif(value, '0001-01-01T00:00:00Z'), '(\.\d{6})\d+', '\1')::timestamptz;

CREATE VIEW plain.task_events AS
SELECT source, namespace, key AS allocation_id, payload #>> '{Allocation,JobID}' COLLATE "C" AS job_id,
       payload #>> '{Allocation,NodeName}' AS node_name, task, plain.nanos(event -> 'Time') AS time,
       event ->> 'Type' AS type, event ->> 'DisplayMessage' AS message, (event -> 'ExitCode')::bigint AS exit_code,
       event #>> '{Details,oom_killed}' = 'true' AS oom_killed, (event -> 'FailsTask')::boolean AS fails_task
FROM plain.events,
     jsonb_each(nullif(payload #> '{Allocation,TaskStates}', 'null')) tasks (task, state),
     jsonb_array_elements(nullif(state -> 'Events', 'null')) event
WHERE topic = 'Allocation'
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12;

CREATE VIEW plain.allocations AS
SELECT source, namespace, key AS id, payload #>> '{Allocation,NodeName}' AS node_name,
       min(payload #>> '{Allocation,Name}') AS name,
       (array_agg(payload #>> '{Allocation,ClientStatus}' ORDER BY id DESC))[1] AS client_status,
       min(plain.nanos(payload #> '{Allocation,CreateTime}')) AS created_at,
       min((SELECT min(plain.nanos(time))
            FROM jsonb_path_query(payload, '$.Allocation.TaskStates.*.Events[*] ? (@.Type == "Started").Time') time)) AS started_at,
       min(CASE WHEN payload #>> '{Allocation,ClientStatus}' IN ('complete', 'failed', 'lost') THEN coalesce(
           (SELECT max(plain.rfc3339(at #>> '{}')) FROM jsonb_path_query(payload, '$.Allocation.TaskStates.*.FinishedAt') at),
           time) END) AS finished_at,
       (array_agg((SELECT sum(mb::bigint) FROM jsonb_path_query(payload, '$.Allocation.AllocatedResources.Tasks.*.Memory.MemoryMB') mb)
                  ORDER BY id DESC))[1] AS memory_mb,
       NULL::timestamptz AS deleted_at
FROM plain.events WHERE topic = 'Allocation' GROUP BY 1, 2, 3, 4;

CREATE VIEW plain.deployments AS
SELECT source, namespace, key AS id, min(payload #>> '{Deployment,JobID}') AS job_id,
       (array_agg(payload #>> '{Deployment,Status}' ORDER BY id DESC))[1] AS status,
       min(time) FILTER (WHERE payload #>> '{Deployment,Status}' IN ('successful', 'failed', 'cancelled')) - min(time) AS duration
FROM plain.events WHERE topic = 'Deployment' GROUP BY 1, 2, 3;

CREATE VIEW plain.evaluations AS
SELECT source, namespace, id, job_id, triggered_by,
       ARRAY(SELECT jsonb_object_keys(failures)) AS failed_task_groups,
       ARRAY(SELECT DISTINCT jsonb_object_keys(nullif(value -> 'DimensionExhausted', 'null')) FROM jsonb_each(failures) ORDER BY 1) AS exhausted
FROM (
    SELECT DISTINCT ON (key, source, namespace) source, namespace, key AS id, payload #>> '{Evaluation,JobID}' AS job_id,
           payload #>> '{Evaluation,TriggeredBy}' AS triggered_by, nullif(payload #> '{Evaluation,FailedTGAllocs}', 'null') AS failures
    FROM plain.events WHERE topic = 'Evaluation' ORDER BY key, source, namespace, events.id DESC
) latest;

CREATE VIEW plain.job_versions AS
SELECT source, namespace, job_id, version,
       CASE WHEN stop OR submitted = ANY (array_agg(submitted) OVER earlier) THEN seen ELSE submitted END AS time
FROM (
    SELECT source, namespace, key AS job_id, payload #> '{Job,CreateIndex}' AS life, (payload #> '{Job,Version}')::bigint AS version,
           min(time) AS seen, min(plain.nanos(payload #> '{Job,SubmitTime}')) AS submitted, bool_or((payload #> '{Job,Stop}')::boolean) AS stop
    FROM plain.events WHERE topic = 'Job' GROUP BY 1, 2, 3, 4, 5
) versions
WINDOW earlier AS (PARTITION BY source, namespace, job_id, life ORDER BY version ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);

CREATE VIEW plain.config_changes AS
SELECT time, key AS config,
       ARRAY(SELECT field FROM jsonb_each(payload -> 'After') after (field, value)
             WHERE field <> 'ModifyIndex' AND value IS DISTINCT FROM payload -> 'Before' -> field) AS fields
FROM plain.events WHERE topic = 'Operator';
