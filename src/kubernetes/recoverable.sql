-- The kinds of which the source $1 has ever had an object in the namespace $2, each found by a few descents of an index.
-- Secrets are always among them, so that a recording without any says so.
WITH RECURSIVE kinds (topic, family) AS (
    SELECT ''::text COLLATE "C", ''::text
    UNION ALL
    SELECT next.* FROM kinds, LATERAL (
        SELECT topic, family FROM annals.projected_versions
        WHERE family LIKE 'kubernetes%' AND source = $1 AND (topic, family) > (kinds.topic, kinds.family)
        ORDER BY topic, family LIMIT 1
    ) next
)
SELECT topic FROM kinds, LATERAL (
    SELECT FROM annals.projected_versions
    WHERE family LIKE 'kubernetes%' AND source = $1 AND topic = kinds.topic AND family = kinds.family
      AND annals.namespace_key(namespace) || '/' = annals.namespace_key($2) || '/'
    ORDER BY key LIMIT 1
) inhabitant
UNION SELECT 'Secret' FROM kinds WHERE topic <> ''
ORDER BY 1
