-- Of the versions at or below the floor, only each object's last stays, and only if the object still existed.
-- Where annals would not see an object end, only the newest of each source and topic stay, and of those only so many
-- in all, evenly over the topics. The names in braces are filled in by `mod.rs`.
WITH last AS (
    SELECT DISTINCT ON (topic, key, source, namespace, family) position, ord, topic, source, family, epoch, deleted
    FROM annals.projected_versions WHERE position <= {floor} AND ({candidates})
    ORDER BY topic, key, source, namespace, family, position DESC, ord DESC
), resets AS (
    SELECT source, max(epoch) AS epoch FROM annals.projected_gaps WHERE type = 'SourceReset' AND position <= {floor} GROUP BY source
), ranked AS (
    SELECT position, ord, topic,
           CASE WHEN {ends_are_seen} THEN NULL
                ELSE row_number() OVER (PARTITION BY source, topic, family ORDER BY position DESC, ord DESC) END AS rank
    FROM last JOIN ({sources}) sources USING (source) LEFT JOIN resets USING (source)
    -- A rebuild also finds the versions that an earlier prune has forgotten, whose events are only in the archive.
    LEFT JOIN ({kept}) kept USING (position, ord)
    WHERE NOT deleted AND last.epoch >= coalesce(resets.epoch, 0) AND (last.position > {earlier_floor} OR kept.position IS NOT NULL)
), existing AS (
    SELECT position, ord, topic,
           rank IS NULL OR rank <= {per_topic} AND row_number() OVER (ORDER BY rank, position DESC) <= {in_all} AS stays
    FROM ranked
)
