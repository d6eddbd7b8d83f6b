-- Copies to `kept` what must outlive a floor that rises from $1 to $2, and removes what need not any more.
-- That is each event that a projection refers to, and each epoch's last frames: those at its highest index, and in a
-- recorded source also those at the highest that the cluster sent, or that was lost (the type $3).
WITH tops AS (
    SELECT source, epoch, is_recorded, top.index
    FROM annals.epochs e JOIN (SELECT name, kind NOT IN ('direct', 'system') AS is_recorded FROM annals.sources) s ON name = source
    JOIN (VALUES (false), (true)) variants (from_cluster) ON NOT from_cluster OR is_recorded,
    LATERAL (
        SELECT index FROM annals.at_hand()
        WHERE source = e.source AND epoch = e.epoch AND ord = 0 AND position <= $2
          AND (NOT from_cluster OR NOT system OR type = $3)
        ORDER BY index DESC, position DESC LIMIT 1
    ) top
), frames AS (
    -- A recorder may compare whole frames. For the others, the first row has the index and the digest.
    SELECT position, ord FROM tops,
    LATERAL (
        SELECT position FROM annals.at_hand()
        WHERE source = tops.source AND epoch = tops.epoch AND index = tops.index AND ord = 0 AND position <= $2
        ORDER BY position DESC LIMIT 1000
    ) batches,
    LATERAL (SELECT ord FROM annals.at_hand() WHERE position = batches.position AND (ord = 0 OR is_recorded) OFFSET 0) events
), wanted AS (
    SELECT position, ord FROM frames {referenced}
), dropped AS (
    DELETE FROM annals.kept k USING (SELECT position, ord FROM annals.kept EXCEPT TABLE wanted) spare
    WHERE (k.position, k.ord) = (spare.position, spare.ord)
)
INSERT INTO annals.kept
SELECT e.* FROM wanted w, LATERAL (SELECT * FROM annals.log WHERE position = w.position AND ord = w.ord OFFSET 0) e
WHERE w.position > $1
UNION ALL
-- Where the views outlive the rows, an object's last version at their floor is only in a pack by now.
SELECT e.* FROM (SELECT * FROM wanted WHERE position <= $1 EXCEPT SELECT position, ord FROM annals.kept) w,
LATERAL (SELECT * FROM annals.packed_event(w.position, w.ord) LIMIT 1) e
