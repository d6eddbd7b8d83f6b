-- Sets who made the changes in $1, and for late ones when their intents began. Nulls take back what a later request
-- has cast doubt on.
WITH answer AS (
    SELECT * FROM json_populate_recordset(NULL::annals.projected_changes, $1::json)
), named AS (
    UPDATE annals.projected_changes c
    SET (agent, actor, evidence, impersonator, program) = (it.agent, it.actor, it.evidence, it.impersonator, it.program)
    FROM answer it, LATERAL (
        SELECT ctid FROM annals.projected_changes WHERE position = it.position AND ord = it.ord LIMIT 1
    ) found
    WHERE c.ctid = found.ctid AND (c.agent, c.actor, c.evidence, c.impersonator, c.program)
        IS DISTINCT FROM (it.agent, it.actor, it.evidence, it.impersonator, it.program)
)
UPDATE annals.projected_intents i SET time = coalesce(it.time, i.dated)
FROM answer it, LATERAL (
    SELECT ctid FROM annals.projected_intents WHERE position = it.position AND ord = it.ord LIMIT 1
) found
WHERE i.ctid = found.ctid AND i.time <> coalesce(it.time, i.dated)
