-- What Nomad had collected by the time $5, and still counts in the summary of the job $3, which was created at the
-- index $4 in the source $1 and the namespace $2: allocations by their group and status, and children without a group.
WITH job AS (
    SELECT coalesce(min(position), 0) AS since FROM annals.projected_job_versions
    WHERE (source, namespace, job_id, create_index) = ($1, $2, $3, $4)
)
SELECT task_group, client_status, count(*) FROM annals.projected_allocations, job
WHERE source = $1 AND namespace = $2 AND job_id = $3 AND deleted_at <= $5 AND position >= since
  AND task_group IS NOT NULL AND client_status IN ('complete', 'failed', 'lost')
GROUP BY task_group, client_status
UNION ALL
SELECT NULL, 'dead', count(*) FROM annals.projected_jobs, job
WHERE source = $1 AND namespace = $2 AND parent_id = $3 AND deleted_at <= $5 AND position >= since
