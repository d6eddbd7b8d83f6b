-- The evaluations, allocations and deployments of the object whose source, topic, namespace and key are $1 to $4.
SELECT 'Evaluation', namespace, id FROM annals.projected_evaluations
WHERE source = $1 AND $3 IN ('', namespace)
  AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id END
UNION
SELECT 'Allocation', namespace, id FROM annals.projected_allocations
WHERE source = $1 AND $3 IN ('', namespace)
  AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id
                   WHEN 'Evaluation' THEN evaluation_id END
UNION
SELECT 'Deployment', namespace, id FROM annals.projected_deployments
WHERE source = $1 AND namespace = $3 AND $2 = 'Job' AND job_id = $4
