-- Merges the open packs of each source and topic in $1, if together they fill one. So however slowly events come, each
-- is written twice at most.
WITH filled AS MATERIALIZED (
    SELECT it.source, it.topic FROM json_to_recordset($1::json) it (source text COLLATE "C", topic text COLLATE "C")
    WHERE (SELECT count(*) > 1 AND annals.fills_pack(sum(event_count), sum(bytes)) FROM annals.projected_packs
           WHERE NOT is_full AND topic = it.topic AND source = it.source)
), taken AS (
    DELETE FROM annals.projected_packs
    WHERE NOT is_full AND topic = ANY (ARRAY(SELECT topic FROM filled)) AND (source, topic) IN (TABLE filled)
    RETURNING source, topic, position, events
)
INSERT INTO annals.projected_packs
SELECT pack.* FROM (
    SELECT source, topic, array_agg(event) AS events
    FROM (SELECT source, topic, unnest(events) AS event FROM taken ORDER BY source, topic, position) unpacked
    GROUP BY source, topic
) it, annals.pack(it.source, it.topic, it.events) pack
