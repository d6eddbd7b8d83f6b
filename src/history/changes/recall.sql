-- The last row of each object and kind in $1, as mod.rs reads it into `Recalled`.
WITH wanted AS (SELECT * FROM json_to_recordset($1::json) AS it ("table" text, id uuid, digests uuid[]))
SELECT json_build_object('intent', json_build_array(id, last))::text FROM wanted, LATERAL (
    SELECT epoch, dated, label, lineage, present, digest, memo, demand,
           CASE WHEN digest <> ANY (digests) THEN fields END AS fields
    FROM annals.projected_intents WHERE object = id ORDER BY position DESC, ord DESC LIMIT 1
) last WHERE "table" = 'intents'
UNION ALL
SELECT json_build_object('state', json_build_array(id, last))::text FROM wanted, LATERAL (
    SELECT position, ord, epoch, since, until IS NULL AS is_open, root, memory
    FROM annals.projected_states WHERE object = id ORDER BY position DESC, ord DESC LIMIT 1
) last WHERE "table" = 'states'
UNION ALL
SELECT json_build_object('listing', json_build_array(id, listing))::text FROM wanted, LATERAL (
    SELECT listing FROM annals.projected_listings WHERE kind = id LIMIT 1
) last WHERE "table" = 'listings'
