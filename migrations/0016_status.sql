-- What `annals status` needs in order to tell the size of the database, and the gaps of a pruned log.

-- The last measurement of each hour, for a week. Those of a log that a restore has replaced do not count.
CREATE TABLE annals.sizes (
    hour        timestamptz PRIMARY KEY,
    log_id      uuid NOT NULL,
    measured_at timestamptz NOT NULL,
    bytes       bigint NOT NULL
);

-- How many of the epoch's gaps are at or below the floor. Null means none.
ALTER TABLE annals.epochs ADD COLUMN pruned_gaps bigint;

UPDATE annals.epochs e SET pruned_gaps = gaps
FROM (SELECT source, epoch, count(*) AS gaps FROM annals.projected_gaps
      WHERE position <= (SELECT floor FROM annals.meta) GROUP BY source, epoch) pruned
WHERE (e.source, e.epoch) = (pruned.source, pruned.epoch);
