-- Stores the deletions in $1, which events only imply. One counts if the object existed, was not updated by the same
-- command, and has not been deleted by an earlier one of these.
INSERT INTO annals.projected_versions
SELECT DISTINCT ON (implied.topic, implied.key, implied.source, implied.namespace, implied.family, last.position, last.ord) implied.*
FROM json_populate_recordset(NULL::annals.projected_versions, $1::json) implied
JOIN LATERAL (
    SELECT position, ord, deleted, epoch, index FROM annals.projected_versions
    WHERE topic = implied.topic AND key = implied.key AND source = implied.source
        AND annals.namespace_key(namespace) = annals.namespace_key(implied.namespace) AND family = implied.family
        AND position <= implied.position
    ORDER BY position DESC, ord DESC LIMIT 1
) last ON NOT last.deleted AND (last.epoch, last.index) <> (implied.epoch, implied.index)
ORDER BY implied.topic, implied.key, implied.source, implied.namespace, implied.family, last.position, last.ord,
    implied.position, implied.ord
