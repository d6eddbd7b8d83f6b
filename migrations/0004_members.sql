-- Which servers are members is in `objects`, and changes with an event. How they are doing is here.

ALTER TABLE annals.lease ADD COLUMN holder uuid;

CREATE TABLE annals.heartbeats (
    member       uuid PRIMARY KEY,
    due_at       timestamptz NOT NULL, -- of the next heartbeat
    stable_since timestamptz NOT NULL, -- when it was last unhealthy, or was removed
    position     bigint NOT NULL, -- how far its tail has come
    head         bigint NOT NULL, -- of the log, at this heartbeat
    lag          bigint NOT NULL -- how far its tail is short of the head at the heartbeat before
);
