-- How each member (an object of the kind $1) is doing, by the database's clock, in the order of joining.
SELECT o.value, coalesce(l.holder = h.member AND l.expires_at > now(), false) AS leader, l.term,
       greatest(extract(epoch FROM now() - coalesce(h.due_at, 'epoch')), 0)::float8 AS late_seconds,
       extract(epoch FROM now() - coalesce(h.stable_since, now()))::float8 AS stable_seconds,
       date_trunc('second', coalesce(h.stable_since, now())) AS stable_since,
       coalesce(h.position, 0) AS position, coalesce(h.lag, 0) AS lag
FROM annals.objects o
CROSS JOIN annals.lease l
LEFT JOIN annals.heartbeats h ON h.member::text = o.name
WHERE o.kind = $1
ORDER BY o.create_index
