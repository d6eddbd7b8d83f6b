-- The uploads that have begun and not ended. No store lists their parts, so only this tells the next leader of them.
CREATE TABLE annals.uploads (
    id        uuid PRIMARY KEY,
    term      bigint NOT NULL, -- of the leader who uploads, or 0 once it has given up
    profile   text NOT NULL, -- the id of the Profile, as JSON
    path      text NOT NULL,
    upload_id text -- the store's, which a folder has none of
);
