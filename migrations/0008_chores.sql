-- The leader's chores that keep failing, so that every server can show them. A row counts only while its term lasts.
CREATE TABLE annals.chores (
    name     text COLLATE "C" PRIMARY KEY,
    term     bigint NOT NULL,
    error    text NOT NULL, -- of the latest round
    since    timestamptz NOT NULL, -- when the first of the rounds failed
    failures bigint NOT NULL -- rounds in a row
);
