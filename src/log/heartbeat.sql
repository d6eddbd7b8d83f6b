-- The heartbeat of the member $1, whose tail is at $2, and which promises the next within $3 seconds.
-- It is no longer stable if it is more than $4 seconds late, or lags by more than $5 positions.
-- It says whether the member is off the list (of the kind $7), and has been stable for $6 seconds.
INSERT INTO annals.heartbeats AS last
SELECT $1, now() + make_interval(secs => $3), now(), $2, coalesce(max(position), 0), 0 FROM annals.log WHERE position >= $2
ON CONFLICT (member) DO UPDATE SET
    due_at = excluded.due_at, position = $2, head = excluded.head, lag = greatest(last.head - $2, 0),
    stable_since = CASE WHEN extract(epoch FROM now() - last.due_at) > $4 OR last.head - $2 > $5 THEN now() ELSE last.stable_since END
RETURNING extract(epoch FROM now() - stable_since) >= $6
      AND NOT EXISTS (SELECT FROM annals.objects WHERE kind = $7 AND namespace = '' AND name = $1::text)
