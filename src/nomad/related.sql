-- What belongs to the object whose source, topic, namespace and key are $1 to $4: the jobs that a job has launched,
-- and the evaluations, allocations and deployments of all of them. A dispatched job may itself be periodic.
(
    WITH RECURSIVE jobs (id) AS (
        SELECT $4::text COLLATE "C" WHERE $2 = 'Job'
        UNION
        SELECT child.id FROM annals.projected_jobs child JOIN jobs ON child.parent_id = jobs.id
        WHERE source = $1 AND namespace = $3
    )
    SELECT 'Job', $3, id FROM jobs
    UNION
    SELECT 'Evaluation', namespace, id FROM annals.projected_evaluations
    WHERE source = $1 AND $3 IN ('', namespace)
      AND (job_id IN (TABLE jobs) OR $4 = CASE $2 WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id END)
    UNION
    SELECT 'Allocation', namespace, id FROM annals.projected_allocations
    WHERE source = $1 AND $3 IN ('', namespace)
      AND (job_id IN (TABLE jobs)
           OR $4 = CASE $2 WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id WHEN 'Evaluation' THEN evaluation_id END)
    UNION
    SELECT 'Deployment', namespace, id FROM annals.projected_deployments
    WHERE source = $1 AND namespace = $3 AND job_id IN (TABLE jobs)
)
