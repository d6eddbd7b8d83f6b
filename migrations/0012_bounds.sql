-- Bounds on what reading the projections can cost.

-- A namespace as an index holds it. A long one would not fit an entry beside a long topic and key, so its digest stands
-- for its end.
CREATE FUNCTION annals.namespace_key(namespace text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN length(namespace) <= 64 THEN namespace
                ELSE left(namespace, 64) || encode(sha256(decode(replace(namespace, '\', '\\'), 'escape')), 'hex') END
$$;

-- On a larger table this would hold its lock for too long. The leader then does the same concurrently.
DO $$
BEGIN
    IF pg_relation_size('annals.projected_versions') <= 4 * 1024 * 1024 THEN
        DROP INDEX annals.projected_versions_object;
        CREATE INDEX projected_versions_newest ON annals.projected_versions
            (topic, key, source, annals.namespace_key(namespace), family, position DESC, ord DESC, time);
    END IF;
END $$;

-- The sum `it.epoch + 1` overflowed at the highest epoch.
CREATE OR REPLACE VIEW annals.kubernetes_objects AS
SELECT it.source, it.epoch, api_version, kind, namespace, name, uid, labels, owner_kind, owner_name, node,
       CASE WHEN reset.time IS NULL THEN status ELSE 'terminated' END AS status,
       CASE WHEN reset.time IS NULL THEN message ELSE 'deleted' END AS message,
       created_at, updated_at, coalesce(deleted_at, reset.time) AS deleted_at, position
FROM annals.projected_kubernetes_objects it
LEFT JOIN (SELECT source, epoch, min(time) AS time FROM annals.projected_gaps WHERE type = 'SourceReset' GROUP BY source, epoch) reset
    ON (reset.source, reset.epoch - 1) = (it.source, it.epoch);

-- Runs a query of one column of text, with the caller's own rights. In place of the row that would pass `max_bytes`, it
-- returns a null and ends. An error keeps its code, but only the start of its message, which can quote a value of 1 GB.
CREATE FUNCTION annals.bounded_answer(query text, max_bytes bigint) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    answer refcursor;
    line text;
    hint text;
BEGIN
    OPEN answer NO SCROLL FOR EXECUTE query;
    LOOP
        FETCH answer INTO line;
        EXIT WHEN NOT FOUND;
        max_bytes := max_bytes - octet_length(line);
        IF max_bytes < 0 THEN
            RETURN NEXT NULL;
            EXIT;
        END IF;
        RETURN NEXT line;
    END LOOP;
    CLOSE answer;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = left(SQLERRM, 4096), HINT = left(hint, 4096);
END $$;
