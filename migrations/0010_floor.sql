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
WHERE position > (SELECT floor FROM annals.meta);
