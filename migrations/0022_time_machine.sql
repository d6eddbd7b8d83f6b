-- What kubectl's lists of a past moment need. On a larger table an index would hold its lock for too long, and the
-- leader then builds the same concurrently.
DO $$
BEGIN
    IF pg_relation_size('annals.projected_versions') <= 4 * 1024 * 1024 THEN
        CREATE INDEX projected_versions_kubernetes ON annals.projected_versions
            (source, topic, family, (annals.namespace_key(namespace) || '/'), key, position DESC, ord DESC, time)
            WHERE family LIKE 'kubernetes%';
        CREATE INDEX projected_versions_kubernetes_time ON annals.projected_versions (source, topic, time)
            WHERE family LIKE 'kubernetes%';
    END IF;
    IF pg_relation_size('annals.projected_kubernetes_events') <= 4 * 1024 * 1024 THEN
        CREATE INDEX projected_kubernetes_events_time ON annals.projected_kubernetes_events (source, last_time, first_time);
    END IF;
END $$;
