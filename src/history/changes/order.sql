-- Dates the changes around those in $1. Each gets the earliest time of its own intent and those of the object's later
-- changes, unless its version says that it was written after that.
WITH spans AS (
    SELECT c.object, min(least(c.time, i.time)) AS since, max(it.seen) AS until
    FROM json_to_recordset($1::json) AS it (position bigint, ord integer, seen timestamptz),
         LATERAL (SELECT object, time FROM annals.projected_changes WHERE position = it.position AND ord = it.ord LIMIT 1) c,
         LATERAL (SELECT time FROM annals.projected_intents WHERE position = it.position AND ord = it.ord LIMIT 1) i
    WHERE least(c.time, i.time) < it.seen GROUP BY c.object
), bounds AS (
    SELECT c.ctid, (c.clue ->> 'written')::timestamptz AS written, i.time AS own,
           min(i.time) OVER (PARTITION BY spans.object, c.epoch ORDER BY c.position DESC, c.ord DESC) AS earliest
    FROM spans, LATERAL (
        SELECT ctid, position, ord, epoch, clue FROM annals.projected_changes
        WHERE object = spans.object AND time BETWEEN spans.since AND spans.until OFFSET 0
    ) c, LATERAL (SELECT time FROM annals.projected_intents WHERE position = c.position AND ord = c.ord LIMIT 1) i
), redated AS (
    SELECT ctid, CASE WHEN earliest < written THEN own ELSE earliest END AS time FROM bounds
)
UPDATE annals.projected_changes c SET time = redated.time FROM redated WHERE c.ctid = redated.ctid AND c.time <> redated.time
