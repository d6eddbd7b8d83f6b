-- Deletes the rows of the kind $1 that hold a value to which no version of a Secret refers any more. The versions are
-- the current ones, which are objects of the kind $2, and the events with the topic $3 and the kind $4 that are above
-- the floor or are kept. A row's name ends in its marker, and $5 is the pattern of a marker.
WITH versions (text) AS (
    SELECT value FROM annals.objects WHERE kind = $2
    UNION ALL
    SELECT payload FROM annals.log
    WHERE position > (SELECT floor FROM annals.meta) AND array_prepend(key, filter_keys) && ARRAY[$4]
      AND topic = $3 AND filter_keys[1] = $4 AND source = 'local' AND system
    UNION ALL
    SELECT payload FROM annals.kept
    WHERE topic = $3 AND filter_keys[1] = $4 AND source = 'local' AND system AND type <> 'Deleted'
), unused AS MATERIALIZED (
    -- Grouping takes one pass, where a join could be planned as one pass for each row.
    SELECT min(namespace) AS namespace, min(name) AS name FROM (
        SELECT split_part(name, '/', -1) AS marker, namespace, name FROM annals.objects WHERE kind = $1
        UNION ALL
        SELECT found[1], NULL, NULL FROM versions, regexp_matches(text, $5, 'g') found
    ) mentions GROUP BY marker HAVING count(*) = count(name)
)
-- An apply that gives a value again rewrites its row above the floor. A row that it has locked is left to it.
DELETE FROM annals.objects WHERE ctid = ANY (ARRAY(
    SELECT locked.ctid FROM unused, LATERAL (
        SELECT ctid FROM annals.objects
        WHERE kind = $1 AND namespace = unused.namespace AND name = unused.name
          AND position <= (SELECT floor FROM annals.meta)
        FOR UPDATE SKIP LOCKED
    ) locked
))
