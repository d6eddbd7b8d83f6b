INSERT INTO annals.projected_problems SELECT * FROM json_populate_recordset(NULL::annals.projected_problems, $1::json)
ON CONFLICT (id) DO UPDATE SET (position, cause, count, resumed, until, lineage, lineage_ids, root)
    = (excluded.position, excluded.cause, excluded.count, excluded.resumed, excluded.until, excluded.lineage,
       excluded.lineage_ids, excluded.root)
