-- A partition that is full keeps its pruned rows until it is dropped whole, so the view must hide them.
CREATE OR REPLACE VIEW annals.events AS
SELECT position, source, index, time, topic, type, key, namespace,
       coalesce(filter_keys, '{}') AS filter_keys,
       coalesce(clean, payload)::jsonb AS payload,
       ord, epoch, recorded_at, system, actor,
       array_prepend(key, filter_keys) AS keys,
       payload AS payload_text,
       encode(hash, 'hex') AS hash
FROM annals.log
-- The planner takes a plain comparison to keep a third of the rows, and would read the whole primary key for it in
-- every query. Of this form it expects nearly all rows, so the plans stay those of the bare table.
WHERE nullif(position > (SELECT floor FROM annals.meta), false) IS NOT NULL;
