-- What the one leading server needs: its lease, the master key's fingerprint, and its followers' state.

-- Of the master key, which is kept outside the database. Null until a server has had one.
ALTER TABLE annals.meta ADD COLUMN key_fingerprint bytea;

-- What a follower must remember beside the log, as JSON of its own: which cluster this is, say.
ALTER TABLE annals.epochs ADD COLUMN bearings text;

CREATE TABLE annals.lease (
    singleton   boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    term        bigint NOT NULL DEFAULT 0, -- rises with each new holder, and fences the last one's writes
    expires_at  timestamptz NOT NULL DEFAULT '-infinity',
    backend_pid integer -- of the holder's connection, whose end frees the lease early
);
INSERT INTO annals.lease DEFAULT VALUES;

-- What each source's follower last said of itself, so that every server can show it.
CREATE TABLE annals.followers (
    source        text COLLATE "C" PRIMARY KEY REFERENCES annals.sources,
    term          bigint NOT NULL,
    reported_at   timestamptz NOT NULL,
    state         text NOT NULL,
    address       text NOT NULL,
    behind_since  timestamptz, -- null while the recording is complete
    last_error    text,
    last_error_at timestamptz,
    warnings      text[] NOT NULL
);
