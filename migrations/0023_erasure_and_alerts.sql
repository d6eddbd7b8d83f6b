-- An erasure puts a digest in the place of a payload. The hashes hold, and `annals verify` asks for its event.
CREATE OR REPLACE TRIGGER refuse_update BEFORE UPDATE ON annals.log FOR EACH ROW
    WHEN (current_setting('annals.erasing', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION annals.refuse_edit();

-- Of a Sink: what its receiver said of the last failure, and the deliveries that it has refused for good.
ALTER TABLE annals.cursors ADD COLUMN reason text, ADD COLUMN rejections bigint, ADD COLUMN rejection text;

-- The groups of Alerts that fire.
CREATE TABLE annals.firing (
    id      text COLLATE "C" PRIMARY KEY,
    notice  text NOT NULL,
    details text -- apart from the notice, since an erasure clears it
);

-- What the leader knows of each Alert. The row with the empty id is that of the chore itself.
CREATE TABLE annals.alerts (
    chore text COLLATE "C",
    id    text COLLATE "C",
    state text NOT NULL,
    PRIMARY KEY (chore, id)
);
