-- How each source is doing. A report counts only while its recorder's term lasts.
-- $1 is the topic of gaps, and $2 the kind of the objects that mark sources as retired.
SELECT s.name, f.address, f.last_error, f.last_error_at,
       coalesce(gaps, 0) + (SELECT coalesce(sum(pruned_gaps), 0)::bigint FROM annals.epochs WHERE source = s.name) AS gaps,
       EXISTS (SELECT FROM annals.objects WHERE kind = $2 AND namespace = '' AND name = s.name) AS retired,
       CASE WHEN current THEN f.warnings END AS warnings,
       CASE WHEN current THEN f.state WHEN s.kind NOT IN ('direct', 'system') THEN 'stopped' END AS state,
       floor(extract(epoch FROM now() - coalesce(f.behind_since, CASE WHEN current THEN now() ELSE f.reported_at END)))::bigint
           AS lag_seconds
FROM annals.sources s
LEFT JOIN annals.followers f ON f.source = s.name
LEFT JOIN LATERAL (SELECT true AS current FROM annals.lease WHERE term = f.term AND expires_at > now()) lease ON true
LEFT JOIN (SELECT source, count(*) AS gaps FROM annals.log
           WHERE topic = $1 AND system AND position > (SELECT floor FROM annals.meta) GROUP BY source) g ON g.source = s.name
ORDER BY s.name
