-- Sets who made the changes in $1, and for late ones when. Nulls take back what a later request has cast doubt on.
WITH changed AS (
    UPDATE annals.projected_changes c
    SET (agent, actor, evidence, impersonator, program, time)
        = (it.agent, it.actor, it.evidence, it.impersonator, it.program, coalesce(it.time, c.dated))
    FROM json_populate_recordset(NULL::annals.projected_changes, $1::json) it, LATERAL (
        SELECT ctid FROM annals.projected_changes WHERE position = it.position AND ord = it.ord LIMIT 1
    ) found
    WHERE c.ctid = found.ctid AND (c.agent, c.actor, c.evidence, c.impersonator, c.program, c.time)
        IS DISTINCT FROM (it.agent, it.actor, it.evidence, it.impersonator, it.program, coalesce(it.time, c.dated))
    RETURNING c.position, c.ord, c.time
)
UPDATE annals.projected_intents i SET time = changed.time
FROM changed, LATERAL (
    SELECT ctid FROM annals.projected_intents WHERE position = changed.position AND ord = changed.ord LIMIT 1
) found
WHERE i.ctid = found.ctid AND i.time <> changed.time
