INSERT INTO annals.projected_kubernetes_kinds SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_kinds, $1::json)
ON CONFLICT (source, kind, api_group) DO UPDATE SET position = excluded.position, ended_at = excluded.ended_at
