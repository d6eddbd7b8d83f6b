-- The changes that the rows in $1 may concern, each with the requests that may be behind it. A row is a new change,
-- or a new request. Changes without any request are left out. attribution.rs has the 30 as MAX_REQUESTS.
WITH fresh AS (
    SELECT * FROM json_to_recordset($1::json) AS it (position bigint, ord integer, address uuid, revision uuid, received timestamptz)
), affected AS (
    SELECT position, ord FROM fresh WHERE address IS NULL
    UNION
    SELECT c.* FROM fresh, LATERAL (
        SELECT position, ord FROM annals.projected_changes WHERE revision = fresh.revision LIMIT 30
    ) c
    UNION
    SELECT c.position, c.ord FROM fresh, LATERAL (
        SELECT position, ord, window_start FROM annals.projected_changes
        WHERE address = fresh.address AND window_end >= fresh.received ORDER BY window_end LIMIT 30
    ) c WHERE c.window_start <= fresh.received
    UNION
    SELECT c.position, c.ord FROM fresh, LATERAL (
        SELECT position, ord, window_start FROM annals.projected_changes
        WHERE collection = fresh.address AND window_end >= fresh.received ORDER BY window_end LIMIT 1000
    ) c WHERE c.window_start <= fresh.received
)
SELECT json_build_object('position', position, 'ord', ord, 'question', clue, 'named', named, 'near', near)::text
FROM affected, LATERAL (
    SELECT clue,
           ARRAY(SELECT request FROM annals.projected_requests WHERE revision = c.revision ORDER BY received LIMIT 30) AS named,
           ARRAY(SELECT request FROM annals.projected_requests
                 WHERE address = c.address AND received BETWEEN c.window_start AND c.window_end ORDER BY received LIMIT 30)
           || ARRAY(SELECT request FROM annals.projected_requests
                    WHERE address = c.collection AND received BETWEEN c.window_start AND c.window_end
                    ORDER BY received DESC LIMIT 5) AS near
    FROM annals.projected_changes c WHERE position = affected.position AND ord = affected.ord LIMIT 1
) found
WHERE cardinality(named) + cardinality(near) > 0
