-- Packs the erased events' packs again, with a digest for each of those payloads. It is that of the log's row where there
-- still is one, and otherwise that of the payload as the pack has it. The names in braces are filled in by `mod.rs`.
WITH marks AS MATERIALIZED (
    SELECT erased.position, erased.ord, CASE WHEN starts_with(logged.payload, '{start}') THEN logged.payload END AS text
    FROM {erased} JOIN {logged}
), holders AS MATERIALIZED (
    SELECT DISTINCT p.tableoid AS part, p.ctid AS tid FROM marks, LATERAL (
        SELECT tableoid, ctid FROM annals.projected_packs
        WHERE positions @> marks.position AND annals.place(marks.position, marks.ord) = ANY (places) OFFSET 0
    ) p
), taken AS (
    DELETE FROM annals.projected_packs p USING holders WHERE p.ctid = holders.tid AND p.tableoid = holders.part
    RETURNING row(part, tid)::text AS id, source, topic, events
)
INSERT INTO annals.projected_packs
SELECT pack.* FROM (
    SELECT source, topic, array_agg(row(
               e.position, e.index, e.time, e.recorded_at, e.ord, e.epoch, e.system, coalesce(mark.text::jsonb, e.payload),
               e.type, e.key, e.namespace, e.actor, e.filter_keys, coalesce(mark.text, e.exact)
           )::annals.packed_event ORDER BY e.position, e.ord) AS events
    FROM taken CROSS JOIN unnest(events) e LEFT JOIN marks ON (marks.position, marks.ord) = (e.position, e.ord),
         LATERAL (SELECT CASE WHEN marks.position IS NOT NULL THEN coalesce(marks.text, {stand_in}) END AS text) mark
    GROUP BY id, source, topic
) it, annals.pack(it.source, it.topic, it.events) pack
