-- A declared View is a projection whose row says what it holds. Its version is drawn from this sequence, and names its
-- table: annals.declared_VERSION. During an edit, the row that is rebuilding has the new definition and its own table.
ALTER TABLE annals.projections ADD COLUMN definition text;
CREATE SEQUENCE annals.declared_versions AS integer;
