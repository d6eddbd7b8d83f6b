-- The newest $6 things that have happened to the job, allocation, deployment or node whose source, topic, namespace and
-- key are $1 to $4. An allocation has all the events of its tasks, and the others only those that went wrong. $5 is
-- empty, and $7 the latest time that counts.
WITH happened (topic, namespace, kind, reason, message, reporter, time) AS (
    SELECT 'Allocation', allocation.namespace, CASE WHEN is_bad THEN 'Warning' ELSE 'Normal' END, it.type,
           concat_ws(', ', it.message, CASE WHEN oom_killed THEN 'out of memory (OOM killed)' END),
           concat(left(allocation.id, 8), ' ', it.task), it.time
    FROM annals.projected_allocations allocation
    JOIN annals.projected_task_events it ON (it.source, it.allocation_id) = (allocation.source, allocation.id),
    LATERAL (SELECT fails_task OR oom_killed OR it.type ~* 'fail|unhealthy' OR (exit_code <> 0 AND NOT EXISTS (
        -- A task that was asked to end may exit as it likes.
        SELECT FROM (
            SELECT type FROM annals.projected_task_events
            WHERE (source, allocation_id, task) = (it.source, it.allocation_id, it.task) AND time_ns < it.time_ns
              AND type IN ('Started', 'Killing', 'Restart Signaled')
            ORDER BY time_ns DESC LIMIT 1
        ) last WHERE type <> 'Started'
    )) AS is_bad) judged
    WHERE allocation.source = $1 AND $3 IN ('', allocation.namespace) AND (is_bad OR $2 = 'Allocation')
      AND $4 = CASE $2 WHEN 'Allocation' THEN allocation.id WHEN 'Job' THEN allocation.job_id
                       WHEN 'Deployment' THEN allocation.deployment_id WHEN 'Node' THEN allocation.node_id END
    UNION ALL
    SELECT 'Job', namespace, 'Normal', CASE WHEN stop THEN 'Stopped' ELSE 'Registered' END, 'version ' || version, $5, time
    FROM annals.projected_job_versions
    WHERE $2 = 'Job' AND (source, namespace, job_id) = ($1, $3, $4)
    UNION ALL
    SELECT 'Deployment', namespace, CASE status WHEN 'failed' THEN 'Warning' ELSE 'Normal' END, 'Deployment',
           concat('version ', job_version, ': ', coalesce(status_description, status)), left(id, 8), updated_at
    FROM annals.projected_deployments
    WHERE (source, namespace) = ($1, $3) AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN id END
    UNION ALL
    SELECT 'Evaluation', namespace, 'Warning', 'Placement Failure',
           concat('cannot place ', array_to_string(failed_task_groups, ', '),
                  ': ' || nullif(array_to_string(exhausted, ', '), '') || ' exhausted'),
           left(id, 8), coalesce(created_at, updated_at)
    FROM annals.projected_evaluations
    WHERE (source, namespace) = ($1, $3) AND cardinality(failed_task_groups) > 0
      AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN deployment_id END
)
SELECT * FROM (
    SELECT topic, namespace, NULL::text AS key, kind, left(reason, 1024) AS reason, left(message, 4096) AS message,
           left(reporter, 1024) AS reporter, 1 AS count, time AS first_time, time AS last_time
    FROM happened WHERE time <= coalesce($7, 'infinity') ORDER BY time DESC LIMIT $6
) newest ORDER BY last_time
