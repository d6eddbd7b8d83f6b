-- Of the versions at or below the floor $1, only each object's last stays, and only if the object still existed.
-- Where annals would not see an object end, the newest $2 of each source and topic stay, and of those at most $3,
-- evenly over the topics. It counts the others.
WITH last AS (
    SELECT DISTINCT ON (topic, key, source, namespace, family) position, ord, topic, source, family, epoch, deleted
    FROM annals.projected_versions WHERE position <= $1
    ORDER BY topic, key, source, namespace, family, position DESC, ord DESC
), resets AS (
    SELECT source, max(epoch) AS epoch FROM annals.projected_gaps WHERE type = 'SourceReset' AND position <= $1 GROUP BY source
), ranked AS (
    SELECT position, ord, topic,
           CASE WHEN family = 'resource' OR kind = 'kubernetes' AND topic <> 'Event'
                  OR kind = 'nomad' AND topic IN ('Job', 'Node', 'Allocation', 'Operator') THEN NULL
                ELSE row_number() OVER (PARTITION BY source, topic, family ORDER BY position DESC, ord DESC) END AS rank
    FROM last JOIN annals.sources ON name = source LEFT JOIN resets USING (source)
    WHERE NOT deleted AND last.epoch >= coalesce(resets.epoch, 0)
), existing AS (
    SELECT position, ord, topic, rank IS NULL OR rank <= $2 AND row_number() OVER (ORDER BY rank, position DESC) <= $3 AS stays
    FROM ranked
), gone AS (
    DELETE FROM annals.projected_versions v WHERE position <= $1
    AND NOT EXISTS (SELECT FROM existing WHERE stays AND position = v.position AND ord = v.ord AND topic = v.topic)
)
SELECT count(*) FROM existing WHERE NOT stays
