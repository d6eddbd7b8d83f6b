-- Ends the states and the problems of the kinds in $1, of which nothing more will be heard. An empty topic is all.
WITH ending AS (
    SELECT * FROM json_to_recordset($1::json) AS it (source text, topic text, position bigint, until timestamptz)
), states AS (
    UPDATE annals.projected_states s
    SET until = greatest(s.since, (SELECT min(until) FROM ending WHERE source = s.source AND topic IN ('', s.topic) AND position > s.position))
    WHERE state IS NOT NULL AND tstzrange(since, until, '[]') @> timestamptz '9999-12-31'
      AND EXISTS (SELECT FROM ending WHERE source = s.source AND topic IN ('', s.topic) AND position > s.position)
)
UPDATE annals.projected_problems p
SET until = greatest(p.since, (SELECT min(until) FROM ending WHERE source = p.source AND topic IN ('', p.topic) AND position > p.position))
WHERE coalesce(until, 'infinity') = 'infinity'
  AND EXISTS (SELECT FROM ending WHERE source = p.source AND topic IN ('', p.topic) AND position > p.position)
