-- Each epoch of the sources in $1 (of all, if that is null), oldest first, with its last batch.
SELECT s.name, s.kind, e.epoch, e.pruned_index, e.pruned_until,
       coalesce(last.index, e.pruned_index) AS last_index, last.position, last.time
FROM annals.sources s
JOIN annals.epochs e ON e.source = s.name
LEFT JOIN LATERAL (
    SELECT index, position, time FROM annals.at_hand()
    WHERE source = s.name AND epoch = e.epoch AND ord = 0
    ORDER BY index DESC, position DESC LIMIT 1
) last ON true
WHERE $1::text[] IS NULL OR s.name = ANY ($1)
ORDER BY s.name, e.epoch
