-- Finds what explains a deletion: for the new changes in $1 that have causes, and for the earlier ones that a new
-- change may explain. Each kind has a watch of its own, so an effect can be in the log before its cause.
WITH fresh AS (
    SELECT * FROM json_to_recordset($1::json) AS it (position bigint, ord integer, dated timestamptz, scope uuid, has_causes boolean)
), affected AS (
    SELECT position, ord FROM fresh WHERE has_causes
    UNION
    SELECT effect.* FROM (SELECT scope, min(dated) AS dated FROM fresh WHERE scope IS NOT NULL GROUP BY scope) it, LATERAL (
        SELECT position, ord FROM annals.projected_changes
        WHERE causes <> '{}' AND causes @> ARRAY[it.scope] AND dated + interval '30 s' >= it.dated OFFSET 0
    ) effect
)
UPDATE annals.projected_changes e SET (cause, cause_name) = (
    SELECT c.root, c.root_name FROM unnest(e.causes) WITH ORDINALITY wanted (scope, rank), LATERAL (
        SELECT root, root_name FROM annals.projected_changes
        WHERE scope = wanted.scope AND reaches_until >= e.dated AND dated - interval '30 s' <= e.dated
          AND dated + interval '1 s' >= e.born AND coalesce(sequence <= e.sequence, dated <= e.dated)
        ORDER BY reaches_until, position, ord LIMIT 1
    ) c ORDER BY rank LIMIT 1
)
WHERE e.ctid = ANY (ARRAY(
    SELECT (SELECT ctid FROM annals.projected_changes WHERE position = affected.position AND ord = affected.ord) FROM affected
))
