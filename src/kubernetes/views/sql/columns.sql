INSERT INTO annals.projected_kubernetes_columns SELECT * FROM json_populate_recordset(NULL::annals.projected_kubernetes_columns, $1::json)
ON CONFLICT (source, epoch, uid) DO UPDATE SET (position, cells) = ROW (excluded.position, excluded.cells)
