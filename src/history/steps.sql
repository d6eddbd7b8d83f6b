-- A page of the versions of the object $1 to $4 of the family $11, and with $5 of those that belong to it,
-- each with the version before. It starts after position $6 and ord $7, and keeps times from $8 to before $9.
WITH objects (topic, namespace, key) AS (
    SELECT $2::text COLLATE "C", $3::text COLLATE "C", $4::text COLLATE "C"
    UNION
    SELECT 'Evaluation', namespace, id FROM annals.projected_evaluations
    WHERE $5 AND $11 = 'plain' AND source = $1 AND $3 IN ('', namespace)
      AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id END
    UNION
    SELECT 'Allocation', namespace, id FROM annals.projected_allocations
    WHERE $5 AND $11 = 'plain' AND source = $1 AND $3 IN ('', namespace)
      AND $4 = CASE $2 WHEN 'Job' THEN job_id WHEN 'Deployment' THEN deployment_id WHEN 'Node' THEN node_id
                       WHEN 'Evaluation' THEN evaluation_id END
    UNION
    SELECT 'Deployment', namespace, id FROM annals.projected_deployments
    WHERE $5 AND $11 = 'plain' AND source = $1 AND namespace = $3 AND $2 = 'Job' AND job_id = $4
    UNION
    SELECT kind, namespace, name FROM annals.projected_kubernetes_objects
    WHERE $5 AND $11 = 'kubernetes' AND source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)
    UNION
    SELECT 'Event', namespace, name FROM annals.projected_kubernetes_events
    WHERE $5 AND $11 = 'kubernetes' AND source = $1 AND $3 IN ('', namespace) AND $4 = ANY (related)
), page AS (
    SELECT * FROM objects JOIN annals.projected_versions USING (topic, namespace, key)
    WHERE source = $1 AND family = $11 AND position >= $6 AND (position, ord) > ($6, $7)
      AND time >= coalesce($8::timestamptz, '-infinity') AND time < coalesce($9::timestamptz, 'infinity')
    ORDER BY position, ord LIMIT $10
)
SELECT $COLUMNS, v.ord, last.deleted AS was_deleted,
       b.topic AS before_topic, b.type AS before_type, b.payload AS before_payload
FROM page v
JOIN LATERAL (SELECT * FROM annals.at_hand() WHERE position = v.position AND ord = v.ord LIMIT 1) e ON true
LEFT JOIN LATERAL (
    SELECT position, ord, deleted FROM annals.projected_versions
    WHERE topic = v.topic AND key = v.key AND source = v.source AND namespace = v.namespace AND family = v.family
      AND position <= v.position AND (position, ord) < (v.position, v.ord)
    ORDER BY position DESC, ord DESC LIMIT 1
) last ON true
LEFT JOIN LATERAL (SELECT * FROM annals.at_hand() WHERE position = last.position AND ord = last.ord LIMIT 1) b ON true
ORDER BY v.position, v.ord, v.topic
