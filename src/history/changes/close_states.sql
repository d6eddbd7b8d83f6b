-- Ends the rows in $1, which new ones follow. Their positions stay, since those name them.
UPDATE annals.projected_states s SET until = greatest(s.since, it.until)
FROM json_to_recordset($1::json) AS it (object uuid, position bigint, ord integer, until timestamptz), LATERAL (
    SELECT ctid FROM annals.projected_states WHERE object = it.object AND position = it.position AND ord = it.ord LIMIT 1
) found
WHERE s.ctid = found.ctid
