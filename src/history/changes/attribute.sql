-- Sets who made the changes in $1. Nulls take a name back that a later request has cast doubt on.
UPDATE annals.projected_changes c
SET (agent, actor, evidence, impersonator, program) = (it.agent, it.actor, it.evidence, it.impersonator, it.program)
FROM json_populate_recordset(NULL::annals.projected_changes, $1::json) it, LATERAL (
    SELECT ctid FROM annals.projected_changes WHERE position = it.position AND ord = it.ord LIMIT 1
) found
WHERE c.ctid = found.ctid AND (c.agent, c.actor, c.evidence, c.impersonator, c.program)
    IS DISTINCT FROM (it.agent, it.actor, it.evidence, it.impersonator, it.program)
