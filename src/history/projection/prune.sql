-- Deletes the versions that do not outlive the floor, and counts the objects that are forgotten although they may exist.
{lasting}, gone AS (
    DELETE FROM annals.projected_versions v
    WHERE position <= {floor} AND NOT EXISTS (SELECT FROM existing WHERE stays AND position = v.position AND ord = v.ord AND topic = v.topic)
)
SELECT count(*) FROM existing WHERE NOT stays
